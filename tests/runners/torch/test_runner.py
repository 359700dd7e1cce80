import subprocess
import sys

import numpy as np
import pytest
import torch

import ir
import router
from router import Client, ops
from runners.errors import BadRunnerError, ExecutionError
from runners.testing import cases
from runners.torch import TorchRunner
from runners.torch.device import Precision

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(("device", "reason"), [("cuda:99", "not there"), ("gpu", "not a device"), ("cuda:x", "not a")])
def test_bad_device(device, reason):
    with pytest.raises(BadRunnerError, match=reason):
        TorchRunner(device)


def test_import_without_torch_says_how_to_install_it():
    code = "import sys; sys.modules['torch'] = None; import runners.torch"
    assert (
        "MissingDependencyError" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )


@pytest.mark.parametrize("dtype", ir.DType)
def test_memory_is_shared_with_numpy(dtype):
    runner, array = TorchRunner(), np.arange(12).reshape(3, 4).astype(dtype.numpy)
    array.setflags(write=False)
    for view, shared in [(array, True), (array.T[::2], True), (array[1, 1, ...], True), (array[::-1], False)]:
        back = runner.download(runner.upload(view))
        np.testing.assert_array_equal(back, view, strict=True)
        assert np.shares_memory(back, array) == shared


def test_a_small_slice_does_not_pin_its_base():
    with Client(TorchRunner()) as client:
        x = client.tensor(np.ones((100, 100), np.float32))
        assert np.shares_memory(x[1:]._value(), x._value())
        assert not np.shares_memory(x[:1]._value(), x._value())


def test_mps_declines_f64():
    runner = TorchRunner()
    runner._device = torch.device("mps")
    reasons = {case.op.x.dtype: runner.declines(case.op) for case in cases("exp")}
    assert reasons == {"f16": None, "bf16": None, "f32": None, "f64": "mps has no f64"}


@pytest.mark.parametrize("tf32", [False, True])
def test_cuda_precision_is_held_and_put_back(tf32):
    owners = torch.backends.cuda.matmul, torch.backends.cudnn.conv
    before = [owner.fp32_precision for owner in owners]
    with Precision("cuda").held(tf32):
        assert [owner.fp32_precision == "tf32" for owner in owners] == [tf32, tf32]
    assert [owner.fp32_precision for owner in owners] == before


def test_the_callers_autocast_does_not_reach_kernels():
    with Client(TorchRunner()) as client, torch.autocast("cpu"):
        x = client.tensor([[1 + 2**-10]], "f32")
        assert (x @ x).item() == (1 + 2**-10) ** 2


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32"])
def test_normal_has_the_bits_of_numpys(dtype):
    with Client(TorchRunner()) as ours, Client("numpy") as theirs:
        found, expected = (ops.normal(c.tensor([-7], "i64"), (100_000,), dtype).numpy() for c in (ours, theirs))
        assert found.tobytes() == expected.tobytes()


def test_a_subclass_kernel_holds_in_replays_and_is_checked():
    class Mine(TorchRunner):
        pass

    Mine.kernel(ir.BatchNormOpIr)(lambda op, x, *statistics: x + 10)
    Mine.kernel(ir.ExpOpIr)(lambda op, x: x.long())
    with Client(Mine()) as client:
        x, one = client.tensor([[[1, 2]]], "f32"), client.tensor([1], "f32")
        weight = client.tensor([[[2]]], "f32")
        graph = router.capture(lambda x: ops.batch_norm(ops.conv1d(x, weight), one, one, one, one), x)
        assert client.run(graph, x).tolist() == [[[12, 14]]]
        with pytest.raises(ExecutionError, match=r"returned torch\.int64"):
            x.exp().numpy()
