"""How the PyTorch runner prepares a graph."""

import functools
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

import ir
from ir import Graph, OpIr
from ir.dtype import Array
from ir.passes.liveness import sole_readers
from runners.compiler import GraphCompiler
from runners.interpreter import Values
from runners.kernels import Call
from runners.plan import Plan
from runners.table import KernelTable
from runners.torch.cuda_graph import CudaGraphPlan
from runners.torch.faults import error_of, record_of, with_errors
from runners.torch.function import GraphFunction
from runners.torch.interpolate import needs_taps
from runners.torch.ownership import Loans

PARTIAL_WRITES = ir.DynamicUpdateSliceOpIr, ir.ScatterOpIr


class TorchCompiler(GraphCompiler):
    """With ``cuda_graphs``, a plan replays as a CUDA graph if its ops allow."""

    def __init__(
        self, table: KernelTable, device: torch.device, keeps_half: Callable[[OpIr], bool], *, cuda_graphs: bool
    ) -> None:
        super().__init__(table)
        self._device, self._keeps_half, self._cuda_graphs = device, keeps_half, cuda_graphs

    def plan(self, graph: Graph, constants: Values) -> Plan:
        if not graph.ops or any(map(error_of, constants.values())):
            return super()._steps(graph, constants, ())  # Neither captured nor compiled.
        # These are sound, so their records need not be passed on at each replay.
        constants |= {handle: value.detach() for handle, value in constants.items() if record_of(value) is not None}
        if not (self._cuda_graphs and all(map(self._fits_cuda_graph, graph.ops))):
            return self._steps(graph, constants, ())
        caches = _caches(graph, constants)
        function = GraphFunction(graph, constants, self._device)
        return CudaGraphPlan(self._steps(graph, constants, caches), function, caches, self._device)

    def pack(self, op: OpIr, constants: Values) -> OpIr:
        """A convolution's results follow its weight's layout, and channels-last is the faster."""
        if isinstance(op, ir.Conv2dOpIr) and (weight := constants.get(op.weight.id)) is not None:
            layout = torch.channels_last
            constants[op.weight.id] = self.derive(layout, [weight], lambda: weight.contiguous(memory_format=layout))
        return op

    def peek(self, constant: Tensor) -> Array | None:
        return None if error_of(constant) else super().peek(constant)

    def derive(self, recipe: Hashable, sources: Sequence[Any], make: Callable[[], Any]) -> Any:
        """What depends on a value that may have failed carries that value's record, and so is not shared."""
        if all(record_of(source) is None for source in sources):
            return super().derive(recipe, sources, make)
        return with_errors(value := make(), map(record_of, [*sources, value]))

    def share_memory(self, value: Tensor, source: Tensor) -> bool:
        return value.untyped_storage().data_ptr() == source.untyped_storage().data_ptr()

    def _ownership(self) -> Loans | None:
        """A CUDA graph keeps its state in buffers of its own."""
        return Loans() if self._device.type == "cpu" and not self._cuda_graphs else None

    def _works_in_place(self, op: OpIr) -> bool:
        return super()._works_in_place(op) or (self.is_built_in(op) and self._keeps_half(op))

    def _calls(self, graph: Graph, constants: Values, owned: Collection[int] = ()) -> Iterator[Call]:
        """Tells the slices that no output can be a view of, which so need no copy."""
        lasting = {tensor.id for tensor in graph.outputs.values()}
        for op in reversed(graph.ops):
            kernel = self._kernel(op)
            if not (kernel and kernel.allocates) and any(tensor.id in lasting for tensor in op.outputs):
                lasting.update(tensor.id for tensor in op.inputs)
        for op, call in zip(graph.ops, super()._calls(graph, constants, owned), strict=True):
            is_slice = isinstance(op, ir.SliceOpIr | ir.SplitOpIr) and self.is_built_in(op)
            is_brief = is_slice and lasting.isdisjoint(tensor.id for tensor in op.outputs)
            yield functools.partial(call, is_brief=True) if is_brief else call

    def _fits_cuda_graph(self, op: OpIr) -> bool:
        """Not if it copies from the host, uses autograd's threads, or has a cuFFT plan, which a cache may drop."""
        if isinstance(op, ir.InterpolateOpIr | ir.InterpolateBackwardOpIr) and needs_taps(op):
            return False
        return self.is_built_in(op) and not isinstance(op, ir.DeformConv2dBackwardOpIr | ir.RfftOpIr | ir.IrfftOpIr)


def _caches(graph: Graph, constants: Values) -> set[int]:
    """The inputs that only a write to a part of them reads. In a buffer of the plan's own, that needs no copy."""
    readers = sole_readers(graph.ops, [tensor.id for tensor in graph.outputs.values()])
    updated = {op.x.id for op in graph.ops if isinstance(op, PARTIAL_WRITES) and op.x.id in readers}
    return {tensor.id for tensor in graph.inputs.values() if tensor.id in updated and tensor.id not in constants}
