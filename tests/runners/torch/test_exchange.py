"""Tensors of PyTorch and other libraries, in and out."""

import numpy as np
import pytest
import torch

import ir
import router
from router import Client, ops
from router.importers.torch.backend import backend
from runners import NumpyRunner, TorchRunner
from runners.errors import ExecutionError
from runners.torch import exchange
from runners.torch.arrays import DTYPES
from runners.torch.session import DeferringSession
from tests.gpus import needs_cuda


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.fixture
def no_host(monkeypatch):
    def refuse(*arguments):
        raise AssertionError("a tensor went through the host")

    monkeypatch.setattr(exchange.DeviceTensor, "__array__", refuse)
    monkeypatch.setattr(DeferringSession, "read", refuse)
    monkeypatch.setattr("runners.torch.arrays.to_numpy", refuse)


def samples(dtype, device):
    grid = torch.arange(24, device=device).reshape(2, 3, 4).to(DTYPES[dtype])
    return [grid.clone(), grid.clone().mT, grid.clone()[:, ::2, 1:], grid[1, 2, 3].clone(), grid[:0]]


def check_round_trip(client, given, device, wrap=lambda tensor: tensor):
    """Neither a change to what was given, nor one to what was taken, reaches the client's tensor."""
    expected = given.clone()
    ours = client.tensor(wrap(given))
    given.zero_()
    ours.torch().zero_()
    back = ours.torch()
    assert back.is_contiguous()
    assert not back.is_inference()
    torch.testing.assert_close(back, expected.to(device), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", ir.DType)
@pytest.mark.parametrize("wrap", [lambda tensor: tensor, OnlyDlpack], ids=["torch", "dlpack"])
@pytest.mark.parametrize("spec", ["numpy", "torch"])
def test_round_trip_on_the_host(spec, wrap, dtype):
    with Client(spec) as client:
        for given in samples(dtype, "cpu"):
            check_round_trip(client, given, "cpu", wrap)


@pytest.mark.usefixtures("no_host")
@pytest.mark.parametrize("dtype", ir.DType)
def test_round_trip_on_a_device(gpu, dtype):
    with Client(gpu.runner(TorchRunner)) as client:
        for given in samples(dtype, gpu.device):
            check_round_trip(client, given, gpu.device)


@pytest.mark.usefixtures("no_host")
def test_every_way_in_stays_on_the_device(gpu):
    x = torch.tensor([1.0, -2.0], device=gpu.device, requires_grad=True).bfloat16()
    graph = router.capture(lambda x: ops.relu(x) * 2, x)
    first, second = gpu.runner(TorchRunner), gpu.runner(TorchRunner)
    with Client(first) as client, Client(first, {"mul": second}) as routed:
        results = [
            *(client.run(graph, x) for _ in range(4)),
            router.jit(lambda x: ops.relu(x) * 2, client=client)(x),
            ops.relu(client.tensor(x) + x),
            routed.run(graph, x),
            client.run(graph, x).to(routed),
            client.tensor(x.relu() * 2, "i8"),
        ]
        for result in results:
            assert (result.torch().device, result.torch().tolist()) == (x.device, [2, 0])


@pytest.mark.usefixtures("no_host")
def test_torch_compile_stays_on_the_device(gpu):
    torch.compiler.reset()
    model = torch.nn.Sequential(torch.nn.Embedding(5, 4), torch.nn.Linear(4, 3)).to(gpu.device)
    options = {"runner": gpu.runner(TorchRunner)} if gpu.device == "cpu" else {}  # On CUDA, that is the default.
    compiled = torch.compile(model, backend=backend, options=options)
    with torch.no_grad():
        for token in range(5):
            x = torch.tensor([token], device=gpu.device)
            torch.testing.assert_close(compiled(x), model(x))
    assert gpu.launches == 3


def test_a_tensor_on_a_device_reaches_the_host_where_it_must(gpu, server, tmp_path):
    x = torch.tensor([[1, 2], [3, 4]], dtype=torch.bfloat16, device=gpu.device).T
    for spec, routes in ((NumpyRunner(), None), (server.address, None), (gpu.runner(TorchRunner), {"neg": "numpy"})):
        with Client(spec, routes) as client, client.record(tmp_path / "run.ops"):
            assert client.tensor(x).tolist() == [[1, 3], [2, 4]]
            assert (-(client.tensor(x) * 2)).torch().tolist() == [[-2, -6], [-4, -8]]
        saved = ir.load(tmp_path / "run.ops")
        assert [value.numpy().tolist() for value in saved.expected.values()] == [[[1, 3], [2, 4]], [[-2, -6], [-4, -8]]]
    graph = router.capture(lambda y: y + x, x)
    assert Client().run(ir.loads(ir.dumps(graph)), x).tolist() == [[2, 6], [4, 8]]


def test_an_array_with_dlpacks_older_signature(client):
    array = OnlyDlpack(np.arange(3))
    array.__dlpack__ = lambda stream=None: np.arange(3).__dlpack__()
    assert client.tensor(array).tolist() == [0, 1, 2]


def test_giving_an_array_away_does_not_place_it():
    with Client("numpy", {"mul": "torch"}) as client:
        x = client.tensor([1.0, 2.0])
        assert x.to(Client()).tolist() == x.torch().tolist() == [1, 2]
        assert (x * x).tolist() == [1, 4]
        assert client.stats().moved_bytes == 0


def test_bad_tensors_are_refused(gpu):
    with Client(gpu.runner(TorchRunner)) as client:
        x = torch.tensor([1, 300], device=gpu.device)
        for given, dtype, reason in [
            (x, "u8", "values from 1 to 300 do not fit u8"),
            (x.cfloat(), None, "real numbers"),
            (x.to_sparse(), None, "cannot be made an array"),
            (x.to("meta"), None, "cannot be made an array"),
            (x.to(torch.float8_e5m2), None, "cannot be made an array"),
        ]:
            with pytest.raises(ir.InvalidOpError, match=reason):
                client.tensor(given, dtype)
        with pytest.raises(router.CaptureError, match=r"must be i64\[2\], but is bf16\[2\]"):
            client.run(router.capture(lambda x: x + 1, x), x.bfloat16())
        with pytest.raises(router.CaptureError, match="read during a capture"):
            router.capture(lambda x: x.torch(), x)
        with pytest.raises(ExecutionError, match="divided by zero"):
            (client.tensor(x) // 0).torch()


@needs_cuda
@pytest.mark.usefixtures("no_host")
def test_another_librarys_array_stays_on_the_gpu():
    with Client("torch:cuda") as client:
        for given in samples(ir.DType.BF16, "cuda"):
            check_round_trip(client, given, "cuda", OnlyDlpack)


@needs_cuda
def test_the_caller_may_be_on_any_stream():
    graph = router.capture(lambda x: (x @ x @ x).max(), np.ones((4096, 4096), np.float32))
    with Client("torch:cuda") as client:
        for turn in range(1, 7):
            with torch.cuda.stream(torch.cuda.Stream()):
                x = torch.ones(4096, 4096, device="cuda")
                x = x @ x * (turn / 2**24)  # Still being computed when the client takes it.
                assert client.run(graph, x).torch().item() == turn**3 / 4096
