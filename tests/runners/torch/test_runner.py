import os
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


SETTINGS = """
import itertools, os, torch
from runners.torch.device import Precision

b = torch.backends
OPS = {"cpu": [b.mkldnn.matmul, b.mkldnn.conv], "cuda": [b.cuda.matmul, b.cudnn.conv]}
BEFORE = [
    "pass",
    "b.fp32_precision = 'tf32'",
    "b.fp32_precision = 'bf16'",
    "b.fp32_precision = 'ieee'",
    "b.cudnn.fp32_precision = 'tf32'",
    "b.fp32_precision = b.cudnn.fp32_precision = b.mkldnn.conv.fp32_precision = 'tf32'",
    "b.mkldnn.set_flags(_fp32_precision='bf16')",
    "b.cuda.matmul.allow_fp16_accumulation = b.cudnn.allow_tf32 = True",
    "torch.set_float32_matmul_precision('medium')",
]

def shielded(kind, tf32):
    with Precision(kind).held(tf32):
        assert {op.fp32_precision for op in OPS[kind]} <= ({"tf32"} if tf32 else {"ieee", "none"})
        assert kind == "cpu" or not b.cuda.matmul.allow_fp16_accumulation

def later_changes():
    for b.fp32_precision in (b.fp32_precision, "ieee", "none", "tf32"):
        yield [op.fp32_precision for op in OPS["cpu"] + OPS["cuda"]], b.cuda.matmul.allow_fp16_accumulation
    b.cudnn.fp32_precision = "ieee"
    b.mkldnn.set_flags(_fp32_precision="ieee")
    yield [op.fp32_precision for op in OPS["cpu"] + OPS["cuda"]]

for before, held in itertools.product(BEFORE, [None, ("cpu", False), ("cuda", False), ("cuda", True)]):
    if not os.fork():  # PyTorch has no way back to its defaults.
        exec(before)
        held and shielded(*held)
        print(before, list(later_changes()), flush=True)
        os._exit(0)
    assert os.wait()[1] == 0
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_the_callers_settings_go_on_as_if_no_kernel_had_run():
    lines = subprocess.check_output([sys.executable, "-c", SETTINGS], text=True).splitlines()
    assert len(lines) == 36
    assert lines == [untouched for untouched in lines[::4] for _ in range(4)]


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
