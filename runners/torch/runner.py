"""The PyTorch runner, and how it prepares a graph."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

import ir
from ir import DType, Graph, OpIr, TensorIr
from ir.dtype import Array
from ir.ops.conv import Conv
from ir.ops.pool import AdaptiveAvgPool, AdaptiveAvgPoolBackward
from ir.passes.batch_norm import fold_batch_norms
from runners.errors import BadRunnerError, ExecutionError
from runners.interpreter import Values
from runners.plan import Plan, StepPlan
from runners.runner import Runner
from runners.session import Session
from runners.torch.arrays import DTYPES, to_device, to_numpy
from runners.torch.cuda_graph import CapturedPlan
from runners.torch.device import find_device, running_on
from runners.torch.faults import deferring, record_of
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

    def __init__(self, device: str | torch.device = "cpu", *, tf32: bool = False) -> None:
        if not isinstance(tf32, bool):
            raise BadRunnerError(f"tf32 is True or False, not {tf32!r}")
        self._device, self._tf32 = find_device(device), tf32
        self._defers = self._device.type != "cpu"
        self._captures = self._device.type == "cuda"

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
        return DeferringSession(self) if self._defers else super().open()

    def prepare(self, graph: Graph, constants: Values) -> Plan:
        inputs = [tensor.id for tensor in graph.inputs.values() if tensor.id not in constants]
        outputs = [tensor.id for tensor in graph.outputs.values()]
        ops = self._simplified(graph, constants)
        # Folding would take work away from a subclass's kernels, or give them other weights than the program's.
        if all(self._is_built_in(op) for op in ops if isinstance(op, Conv | ir.BatchNormOpIr)):
            ops = self._folded(ops, constants, outputs)
            for handle in {op.weight.id for op in ops if isinstance(op, ir.Conv2dOpIr)} & constants.keys():
                if record_of(constants[handle]) is None:  # Results follow the weight's layout, and this is the faster.
                    constants[handle] = constants[handle].contiguous(memory_format=torch.channels_last)
        steps = StepPlan(ops, map(self._bind, ops), constants, outputs)
        if self._captures and ops and all(map(self._can_capture, ops)):
            return CapturedPlan(steps, ops, inputs, outputs, self._device)
        return steps

    def _bind(self, op: OpIr) -> Callable[..., Any]:
        call = super()._bind(op)
        return deferring(op, call, self._device) if self._defers else call

    def _is_built_in(self, op: OpIr) -> bool:
        return self._kernel_for(op) in KERNELS.values() and not self.declines(op)

    def _can_capture(self, op: OpIr) -> bool:
        """Not if it copies from the host, uses autograd's threads, or has a cuFFT plan, which a cache may drop."""
        if isinstance(op, ir.InterpolateOpIr | ir.InterpolateBackwardOpIr) and needs_taps(op):
            return False
        return self._is_built_in(op) and not isinstance(op, ir.DeformConv2dBackwardOpIr | ir.RfftOpIr | ir.IrfftOpIr)

    def _folded(self, ops: Sequence[OpIr], constants: Values, outputs: Sequence[int]) -> list[OpIr]:
        """Batch norms are folded on the host, in f64, which not every device has."""
        normalised = {op.x.id for op in ops if isinstance(op, ir.BatchNormOpIr)}
        paired = {op.out.id for op in ops if isinstance(op, Conv)} & normalised
        pairs = [op for op in ops if isinstance(op, Conv | ir.BatchNormOpIr) and {op.x.id, op.out.id} & paired]
        weights = {tensor.id for op in pairs for tensor in op.inputs[1:]} & constants.keys()
        arrays = {handle: to_numpy(constants[handle]) for handle in weights if record_of(constants[handle]) is None}
        ops = fold_batch_norms(ops, arrays, outputs)
        constants.update({handle: self.upload(arrays[handle]) for handle in arrays.keys() - weights})
        return ops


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
