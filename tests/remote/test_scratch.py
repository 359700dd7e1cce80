"""The estimate that the server's memory limit rests on, against what the NumPy kernels really allocate."""

import tracemalloc
from functools import partial

import attrs
import numpy as np
import pytest

import ir
import router
from ir import DType
from ir.op import OP_CLASSES, SMALL_SCRATCH_FACTOR
from ir.ops.elementwise import Elementwise
from router import Client, ops
from runners import ExecutionError, NumpyRunner, RemoteError
from runners.commands import Batch, Upload
from runners.numpy.blocks import SCRATCH_BYTES, scratch
from runners.remote.limits import Limits
from runners.specs import resolve
from runners.testing import Case
from runners.testing.case import samples
from runners.testing.table import ROWS
from tests.servers import serving
from tests.table import cases_of

FIXED = 1 << 20  # For NumPy's buffers, and for the blocks that kernels work in.
N = 1 << 18


def f(*shape, dtype=np.float32):
    return np.broadcast_to(np.ones((), dtype), shape)


def index(*shape):
    return np.broadcast_to(np.zeros((), np.int32), shape)


def excess(case):
    """By how many bytes the kernel's peak is above the outputs and the estimate."""
    session = NumpyRunner().open()
    session.submit(Batch([Upload(t, array.copy()) for t, array in zip(case.op.inputs, case.inputs, strict=True)]))
    scratch((SCRATCH_BYTES,), np.dtype(np.uint8))  # Each thread has this once, whatever it runs.
    tracemalloc.start()
    try:
        session.submit(Batch([case.op]))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    session.sync()
    return peak - sum(tensor.nbytes for tensor in case.op.outputs) - case.op.scratch_bytes


def hostile():
    """Calls whose options or proportions make what lies between far larger than their operands."""
    dot, line, image = f(1, 1, 1, 1), f(1, 1, N), f(1, 1, 256, 256)
    yield Case("conv2d", {"x": dot, "weight": f(1, 1, 3, 3), "padding": 1000, "stride": 1000})
    yield Case("conv2d", {"x": dot, "weight": f(1, 1, 3, 3), "padding": 1000, "dilation": 1000})
    yield Case("conv2d", {"x": f(1, 1, 128, 128), "weight": f(1, 1, 64, 64)})
    yield Case("conv1d", {"x": f(1, 1, 8192), "weight": f(1, 1, 4096)})
    yield Case("conv2d_x_backward", {"x": f(1, 1, 96, 96), "weight": f(1, 1, 48, 48), "output_grad": f(1, 1, 49, 49)})
    yield Case(
        "conv2d_weight_backward", {"x": f(1, 1, 96, 96), "weight": f(1, 1, 48, 48), "output_grad": f(1, 1, 49, 49)}
    )
    yield Case("conv_transpose2d", {"x": f(1, 1, 48, 48), "weight": f(1, 1, 48, 48), "padding": 47})
    yield Case("conv_transpose2d", {"x": f(1, 1, 3, 3), "weight": f(1, 8, 1, 1), "stride": 1000, "padding": 1000})
    deformed = {"x": f(1, 256, 24, 24), "offset": f(1, 128, 17, 17), "weight": f(1, 256, 8, 8)}
    yield Case("deform_conv2d", deformed)
    yield Case("deform_conv2d_backward", deformed | {"output_grad": f(1, 1, 17, 17)})
    for name in ("max_pool2d", "max_pool2d_with_indices", "avg_pool2d"):
        yield Case(name, {"x": image, "kernel_size": 255})
        yield Case(name, {"x": dot, "kernel_size": 2001, "padding": 1000})
    yield Case("max_pool2d_with_indices", {"x": f(1, 1, 100, 100), "kernel_size": 100, "padding": 50})
    yield Case("max_pool1d_with_indices", {"x": line, "kernel_size": 1})
    yield Case("avg_pool1d", {"x": line, "kernel_size": 1})
    yield Case("adaptive_avg_pool1d", {"x": line, "output_size": 7})
    yield Case("adaptive_avg_pool1d_backward", {"x": line, "output_grad": f(1, 1, 7)})
    yield Case("adaptive_avg_pool2d", {"x": f(1, 1, 1, 2000), "output_size": (2000, 1)})
    for mode in ("nearest", "bilinear", "bicubic"):
        yield Case("interpolate", {"x": dot, "output_size": (1, N // 8), "mode": mode})
        yield Case("interpolate", {"x": f(1, 1, 1, 2000) * np.inf, "output_size": (2000, 1), "mode": mode})
        wide = {"output_grad": f(1, 1, 1, N // 8), "output_size": (1, N // 8), "mode": mode}
        yield Case("interpolate_backward", {"x": dot} | wide)
    for queries, keys in [(3000, 3000), (200, 30000), (30000, 200)]:
        keyed = {"key": f(1, 1, keys, 1), "value": f(1, 1, keys, 1)}
        yield Case("attention", {"query": f(1, 1, queries, 1), "is_causal": True} | keyed)
    yield Case("linear_bias_backward", {"output_grad": f(16 * N, 0)})
    yield Case("topk", {"x": f(16 * N, 0), "k": 0, "dim": 1})
    yield Case("rfft", {"signal": f(2), "dim": 0, "n": N})
    yield Case("irfft", {"re": f(2), "im": f(2), "dim": 0, "n": N})
    yield Case("matmul", {"lhs": f(64, 1, 1, 2048), "rhs": f(1, 64, 2048, 1)})
    yield Case("pad", {"x": f(2, 2), "padding": [(500, 500)] * 2, "mode": "edge"})
    yield Case("embedding_backward", {"weight": f(2, 1), "indices": index(N), "output_grad": f(N, 1)})
    yield Case("cross_entropy", {"x": f(N, 1), "target": index(N), "weight": f(1), "label_smoothing": 0.1})
    yield Case("grid_sample", {"x": dot, "grid": f(1, N, 1, 2), "mode": "bicubic"})
    yield Case("grid_sample", {"x": f(1, N, 1, 1, 1), "grid": f(1, 1, 1, 1, 3)})
    yield Case("ctc_loss_backward", {"log_probs": f(500, 1, 2), "targets": index(1, 500), "output_grad": f()})
    for dtype in (np.uint8, np.float16, np.float32):
        x = f(4 * N, dtype=dtype)
        yield Case("topk", {"x": x, "k": 1, "dim": 0})
        yield Case("index_select", {"x": x[:1], "dim": 0, "index": index(4 * N)})
        yield Case("gather", {"x": x[:1], "dim": 0, "index": index(4 * N)})
        for name in ("scatter", "scatter_add"):
            yield Case(name, {"x": x[:1], "dim": 0, "index": index(4 * N), "src": x})
        for name in ("cumsum", "sum", "argmax", "sort", "cummax", "cumprod"):
            yield Case(name, {"x": x, "dim": 0})
        yield Case("gather_nd", {"x": x[:1], "indices": index(4 * N, 1)})
        yield Case("scatter_nd", {"x": x[:1], "indices": index(4 * N, 1), "updates": x, "reduce": "sum"})


@pytest.mark.parametrize("case", list(hostile()), ids=str)
def test_hostile_options(case):
    assert excess(case) <= FIXED


@pytest.mark.parametrize("name", ROWS)
def test_every_op_on_a_large_batch(name):
    row = ROWS[name]
    for dtype in {row.dtypes[0], *{DType.F16, DType.U8}.intersection(row.dtypes)}:
        small = Case(name, next(samples(row, dtype)))
        batch = 4 * N // max(tensor.size for tensor in small.op.inputs + small.op.outputs)
        if name == "arange" and dtype is DType.U8:  # Its values must fit the dtype.
            batch = 2
        case = Case(name, next(samples(row, dtype, batch=batch)))
        assert excess(case) <= FIXED, case


@pytest.mark.parametrize("name", [name for name in ROWS if OP_CLASSES[name].has_small_scratch])
def test_the_quick_bound_holds_for_each_op_that_declares_it(name):
    for op in (case.op for case in cases_of(name)):
        assert op.scratch_bytes <= SMALL_SCRATCH_FACTOR * sum(tensor.nbytes for tensor in op.inputs + op.outputs)


@attrs.frozen
class WorkspaceOpIr(Elementwise):
    """A user's op in a family with small scratch, which estimates its own."""

    x: ir.TensorIr
    workspace: int
    out: ir.Output

    @classmethod
    def create(cls, x, workspace, new):
        return cls(x, workspace, ir.TensorIr(new(), x.shape, x.dtype))

    @property
    def scratch_bytes(self):
        return self.workspace


class WithWorkspace(NumpyRunner): ...


WithWorkspace.kernel(WorkspaceOpIr)(lambda op, x: x + 1)


def workspace(x, size):
    return x.client.register(WorkspaceOpIr.create(x.ir, size, x.client.create_empty_handle))[0]


def test_a_loaded_graphs_limit_counts_a_users_estimate():
    small, large = (ir.dumps(router.capture(partial(workspace, size=n), ir.Spec(2))) for n in (1 << 20, 1 << 30))
    with Client(WithWorkspace()) as client:
        assert client.run(ir.loads(small, max_memory=64 << 20), f(2)).tolist() == [2, 2]
        with pytest.raises(ExecutionError, match=r"workspace.*needs 1\.00 GiB"):
            client.run(ir.loads(large, max_memory=64 << 20), f(2))


def test_a_servers_limit_counts_a_users_estimate_live_and_replayed():
    with serving(WithWorkspace(), limits=Limits(memory=64 << 20)) as server, Client(str(server.address)) as client:
        x, large = client.tensor([1.0, 2.0]), partial(workspace, size=1 << 30)
        assert workspace(x, 1 << 20).tolist() == [2, 3]
        for result in (large(x), client.run(router.capture(large, x), x)):
            with pytest.raises(RemoteError, match=r"workspace.*needs 1\.00 GiB"):
                result.numpy()


@pytest.mark.parametrize("runner", ["numpy", "torch"])
def test_a_servers_limit_counts_the_steps_that_its_runner_unrolls(runner):
    def loss(x):
        return ops.ctc_loss(x, [[1]], None, [0])

    with serving(resolve(runner), limits=Limits(memory=4 << 20)) as server, Client(str(server.address)) as client:
        for _ in range(5):  # Together they would not fit.
            assert loss(client.full((32, 1, 2), -1.0)).item() == 32
        x = client.full((1000, 1, 2), -1.0)
        for result in (loss(x), client.run(router.capture(loss, x), x)):
            if runner == "numpy":
                assert result.item() == 1000
            else:
                with pytest.raises(RemoteError, match=r"needs 3\d\.\d+ MiB"):
                    result.item()
