"""The NumPy runner, and how it prepares a graph."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import attrs
import numpy as np

from ir import Graph, LinearOpIr, OpIr
from ir.builder import temporary_handle
from ir.ops.conv import Conv
from ir.ops.norm import BatchNormOpIr
from ir.ops.shape import Movement
from ir.passes.batch_norm import fold_batch_norms
from ir.passes.liveness import last_uses
from runners.interpreter import Values
from runners.kernels import Kernel, bound
from runners.numpy.conv import packed
from runners.numpy.table import BARE, KERNELS, writes_in_place
from runners.plan import Plan, StepPlan
from runners.runner import Runner


class NumpyRunner(Runner):
    """Runs every op with NumPy alone."""

    _kernels = KERNELS

    @property
    def name(self) -> str:
        return "numpy" if type(self) is NumpyRunner else super().name

    def prepare(self, graph: Graph, constants: Values) -> Plan:
        outputs = [tensor.id for tensor in graph.outputs.values()]
        ops = self._simplified(graph, constants)
        # Folding would take work away from a subclass's kernels, or give them other weights than the program's.
        if all(self._own_kernel(op) for op in ops if isinstance(op, Conv | BatchNormOpIr)):
            ops = fold_batch_norms(ops, constants, outputs)
        for op in ops:
            if isinstance(op, Conv) and op.weight.id in constants and self._own_kernel(op):
                constants[op.weight.id] = packed(constants[op.weight.id])
        ops = [_with_tiled_bias(op, constants) if self._own_kernel(op) else op for op in ops]
        return StepPlan(ops, self._calls(ops, outputs, self._bind), constants, outputs)

    def _own_kernel(self, op: OpIr) -> Kernel | None:
        """The function that will run ``op``, if it is a built-in one, whose promises the plan can rely on."""
        entry = self._kernel_for(op)
        return BARE.get(entry) if entry and not self.declines(op) else None

    def _calls(
        self, ops: Sequence[OpIr], outputs: Collection[int], bind: Callable[[OpIr], Callable[..., Any]]
    ) -> Iterator[Callable[..., Any]]:
        """Binds each op, so that it writes over an input where that is at its last use and nothing else can see it."""
        exclusive: set[int] = set()
        for op, last in zip(ops, last_uses(ops, outputs), strict=True):
            function = self._own_kernel(op)
            if function is None or isinstance(op, Movement):
                exclusive.difference_update(tensor.id for tensor in op.inputs)
                yield bind(op)
                continue
            exclusive.update(tensor.id for tensor in op.outputs)
            out = op.outputs[0]
            if not out.shape or any(tensor.dtype.is_half for tensor in op.inputs + op.outputs):
                yield bind(op)
                continue
            spare = [
                position
                for position, tensor in enumerate(op.inputs)
                if tensor in last and tensor.id in exclusive and (tensor.shape, tensor.dtype) == (out.shape, out.dtype)
            ]
            call = bound(function, op)
            yield _overwriting(call, spare[0], len(op.inputs)) if spare and writes_in_place(function) else call


def _with_tiled_bias(op: OpIr, constants: Values) -> OpIr:
    """For a tiny linear layer, setting up the bias's broadcast would take longer than the product."""
    if not isinstance(op, LinearOpIr) or op.bias is None or op.bias.id not in constants or op.out.size > 256:
        return op
    tiled = attrs.evolve(op.out, id=temporary_handle())
    constants[tiled.id] = np.broadcast_to(constants[op.bias.id], tiled.shape).copy()
    return attrs.evolve(op, bias=tiled)


def _overwriting(call: Callable[..., Any], position: int, count: int) -> Callable[..., Any]:
    if count == 1:
        return lambda x: call(x, out=x)
    return lambda *values: call(*values, out=values[position])
