"""The PyTorch runner, and how it prepares a graph."""

import contextlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

import ir
from ir import DType, Graph, OpIr, TensorIr
from ir.dtype import Array
from ir.ops.pool import AdaptiveAvgPool, AdaptiveAvgPoolBackward
from runners.compiler import GraphCompiler
from runners.errors import BadRunnerError, ExecutionError
from runners.interpreter import Values
from runners.kernels import Call
from runners.plan import Plan
from runners.runner import Runner
from runners.session import Session
from runners.torch.arrays import DTYPES, to_device, to_numpy
from runners.torch.cuda_graph import CudaGraphPlan
from runners.torch.device import find_device, running_on
from runners.torch.faults import deferring_errors, record_of, with_errors
from runners.torch.interpolate import needs_taps
from runners.torch.session import DeferringSession
from runners.torch.table import KERNELS


class TorchRunner(Runner):
    """Runs every op with PyTorch, and keeps tensors on one device.

    Args:
        device: ``"cpu"``, ``"cuda"``, ``"cuda:N"`` or ``"mps"``.
        tf32: Let CUDA round the inputs of f32 products and convolutions to TF32, which is faster and less exact.
    """

    _kernels = KERNELS
    graph_passes = (*Runner.graph_passes, "fold_batch_norms", "pack_weights")

    def __init__(self, device: str | torch.device = "cpu", *, tf32: bool = False) -> None:
        if not isinstance(tf32, bool):
            raise BadRunnerError(f"tf32 is True or False, not {tf32!r}")
        self._device, self._tf32 = find_device(device), tf32
        self._kernel_device = self._device.type
        self._defers = self._kernel_device != "cpu"
        self._uses_cuda_graphs = self._kernel_device == "cuda"

    @property
    def name(self) -> str:
        if type(self) is not TorchRunner:
            return super().name
        return "torch" if self._device.type == "cpu" else f"torch:{self._device}"

    def declines(self, op: OpIr) -> str | None:
        return super().declines(op) or (_lacking_on_mps(op) if self._device.type == "mps" else None)

    def upload(self, array: Array) -> Tensor:
        if self._device.type == "mps" and array.dtype == DType.F64.numpy:
            return to_device(array, torch.device("cpu"))  # No op takes it, but it can be read, or moved elsewhere.
        return to_device(array, self._device)

    def download(self, value: Tensor) -> Array:
        return to_numpy(value)

    def checked(self, value: Any, tensor: TensorIr) -> Tensor:
        if not isinstance(value, Tensor):
            raise ExecutionError(f"its kernel returned a {type(value).__name__}, not a torch.Tensor of {tensor}")
        dtype = DTYPES[tensor.dtype]
        fits = value.dtype is dtype or (value.is_floating_point() and tensor.dtype.is_float)
        if value.shape != tensor.shape or not fits:
            raise ExecutionError(f"its kernel returned {value.dtype}{list(value.shape)}, not {tensor}")
        return value.detach().to(self._device, dtype)

    def running(self) -> contextlib.AbstractContextManager[object]:
        return running_on(self._device, self._tf32)

    def wait(self) -> None:
        if self._device.type == "cuda":
            torch.cuda.synchronize(self._device)
        elif self._device.type == "mps":
            torch.mps.synchronize()

    def open(self) -> Session:
        return DeferringSession(self, self.prepare) if self._defers else super().open()

    def bind_op(self, op: OpIr) -> Call:
        call = super().bind_op(op)
        return deferring_errors(op, call, self._device) if self._defers else call

    def _cast_value(self, value: Tensor, dtype: DType) -> Tensor:
        return value.to(DTYPES[dtype])

    def _graph_compiler(self) -> GraphCompiler:
        return _TorchCompiler(self, self._device if self._uses_cuda_graphs else None)


class _TorchCompiler(GraphCompiler):
    """With a ``cuda`` device, a plan replays as a CUDA graph there, if its ops allow."""

    def __init__(self, runner: Runner, cuda: torch.device | None) -> None:
        super().__init__(runner)
        self._cuda = cuda

    def plan(self, graph: Graph, constants: Values) -> Plan:
        steps = super().plan(graph, constants)
        if self._cuda and graph.ops and all(map(self._fits_cuda_graph, graph.ops)):
            inputs = [tensor.id for tensor in graph.inputs.values() if tensor.id not in constants]
            return CudaGraphPlan(steps, graph.ops, inputs, [tensor.id for tensor in graph.outputs.values()], self._cuda)
        return steps

    def pack(self, op: OpIr, constants: Values) -> OpIr:
        """A convolution's results follow its weight's layout, and channels-last is the faster."""
        if isinstance(op, ir.Conv2dOpIr) and (weight := constants.get(op.weight.id)) is not None:
            layout = torch.channels_last
            constants[op.weight.id] = self.derive(layout, [weight], lambda: weight.contiguous(memory_format=layout))
        return op

    def derive(self, recipe: Hashable, sources: Sequence[Any], make: Callable[[], Any]) -> Any:
        """What depends on a value that may have failed carries that value's record, and so is not shared."""
        if all(record_of(source) is None for source in sources):
            return super().derive(recipe, sources, make)
        return with_errors(value := make(), map(record_of, [*sources, value]))

    def share_memory(self, value: Tensor, source: Tensor) -> bool:
        return value.untyped_storage().data_ptr() == source.untyped_storage().data_ptr()

    def _fits_cuda_graph(self, op: OpIr) -> bool:
        """Not if it copies from the host, uses autograd's threads, or has a cuFFT plan, which a cache may drop."""
        if isinstance(op, ir.InterpolateOpIr | ir.InterpolateBackwardOpIr) and needs_taps(op):
            return False
        return self.is_built_in(op) and not isinstance(op, ir.DeformConv2dBackwardOpIr | ir.RfftOpIr | ir.IrfftOpIr)


def _lacking_on_mps(op: OpIr) -> str | None:
    if any(tensor.dtype is DType.F64 for tensor in op.inputs + op.outputs):
        return "mps has no f64"
    if isinstance(op, ir.NormalOpIr):
        return "it is defined in f64, which mps lacks"
    if isinstance(op, AdaptiveAvgPool | AdaptiveAvgPoolBackward):
        pooled = op.out if isinstance(op, AdaptiveAvgPool) else op.output_grad
        if op.spatial == 3 or any(size % count for size, count in zip(op.x.shape[2:], pooled.shape[2:], strict=True)):
            return "mps has adaptive pools only over one or two axes, with windows of one size"
    return None
