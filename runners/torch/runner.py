"""The PyTorch runner."""

import contextlib
from typing import Any

import torch
from torch import Tensor

import ir
from ir import DType, OpIr, TensorIr
from ir.dtype import Array
from ir.ops.pool import AdaptiveAvgPool, AdaptiveAvgPoolBackward
from runners.compiler import GraphCompiler
from runners.errors import BadRunnerError, ExecutionError
from runners.kernels import Call
from runners.runner import Runner
from runners.session import Session
from runners.torch import streams
from runners.torch.arrays import DTYPES, to_device, to_numpy
from runners.torch.compiler import TorchCompiler
from runners.torch.device import find_device, running_on
from runners.torch.faults import deferring_errors
from runners.torch.half import keeps_half
from runners.torch.session import DeferringSession
from runners.torch.table import KERNELS


class TorchRunner(Runner):
    """Runs ops with PyTorch, and keeps tensors on one device.

    Args:
        device: ``"cpu"``, ``"cuda"``, ``"cuda:N"`` or ``"mps"``.
        tf32: Let CUDA round the inputs of f32 products and convolutions to TF32, which is faster and less exact.
    """

    _kernels = KERNELS
    graph_passes = (*Runner.graph_passes, "simplify_attention", "fold_batch_norms", "pack_weights")

    def __init__(self, device: str | torch.device = "cpu", *, tf32: bool = False) -> None:
        if not isinstance(tf32, bool):
            raise BadRunnerError(f"tf32 is True or False, not {tf32!r}")
        self._device, self._tf32 = find_device(device), tf32
        self._defers = self._device.type != "cpu"
        self._uses_cuda_graphs = self._has_half_kernels = self._device.type == "cuda"

    @property
    def name(self) -> str:
        if type(self) is not TorchRunner:
            return super().name
        return "torch" if self._device.type == "cpu" else f"torch:{self._device}"

    @property
    def device_memory(self) -> int | None:  # type: ignore[override]
        return torch.cuda.get_device_properties(self._device).total_memory if self._device.type == "cuda" else None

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
        streams.wait(self._device)

    def open(self) -> Session:
        return DeferringSession(self, self.prepare, self._device) if self._defers else super().open()

    def bind_op(self, op: OpIr) -> Call:
        call = super().bind_op(op)
        return deferring_errors(op, call, self._device) if self._defers else call

    def _keeps_half(self, op: OpIr) -> bool:
        return self._has_half_kernels and keeps_half(op)

    def _cast_value(self, value: Tensor, dtype: DType) -> Tensor:
        return value.to(DTYPES[dtype])

    def _graph_compiler(self) -> GraphCompiler:
        return TorchCompiler(self, self._device, self._keeps_half, cuda_graphs=self._uses_cuda_graphs)


def _lacking_on_mps(op: OpIr) -> str | None:
    if any(tensor.dtype is DType.F64 for tensor in op.inputs + op.outputs):
        return "mps has no f64"
    if isinstance(op, ir.NormalOpIr):
        return "it is defined in f64, which mps lacks"
    if isinstance(op, ir.IntegerMatmulOpIr | ir.IntegerConvOpIr):
        return "its sums are taken in f64, which mps lacks"
    if isinstance(op, AdaptiveAvgPool | AdaptiveAvgPoolBackward):
        pooled = op.out if isinstance(op, AdaptiveAvgPool) else op.output_grad
        if op.spatial == 3 or any(size % count for size, count in zip(op.x.shape[2:], pooled.shape[2:], strict=True)):
            return "mps has adaptive pools only over one or two axes, with windows of one size"
    return None
