"""What a pass can look up about a computation's values."""

import functools
from collections import defaultdict
from collections.abc import Collection

import numpy as np

from ir import ops
from ir.dtype import Array
from ir.op import OpIr
from ir.passes.computation import Computation
from ir.tensor import TensorIr


class Dataflow:
    """Each index is built when it is first needed, so a pass that finds nothing to look at costs little."""

    def __init__(self, computation: Computation) -> None:
        self._computation, self.target = computation, computation.target

    def maker(self, operand: object) -> OpIr | None:
        return self._makers.get(operand.id) if isinstance(operand, TensorIr) else None

    def readers(self, op: OpIr) -> list[OpIr]:
        """The ops that read its first output, in order."""
        return self._readers.get(op.outputs[0].id, [])

    def is_internal(self, op: OpIr, group: Collection[OpIr]) -> bool:
        """Whether only the ops of ``group`` need its first output."""
        return op.outputs[0].id not in self._outputs and set(map(id, self.readers(op))) <= set(map(id, group))

    def constant(self, tensor: TensorIr) -> Array | None:
        """An array that broadcasts to the tensor's value. Folding leaves a broadcast as an op, and what follows it."""
        target, constants, negated = self.target, self._computation.constants, False
        while isinstance(op := self.maker(tensor), ops.ExpandOpIr | ops.LogicalNotOpIr) and target.is_built_in(op):
            tensor, negated = op.inputs[0], negated ^ isinstance(op, ops.LogicalNotOpIr)
        if isinstance(op, ops.FullOpIr) and isinstance(op.value.value, int | float) and target.is_built_in(op):
            with np.errstate(over="ignore"):
                array: Array | None = np.array(op.value.value, tensor.dtype.numpy)
        else:
            array = target.peek(constants[tensor.id]) if tensor.id in constants else None
        return np.logical_not(array) if negated and array is not None else array

    @functools.cached_property
    def _makers(self) -> dict[int, OpIr]:
        return {tensor.id: op for op in self._computation.ops for tensor in op.outputs}

    @functools.cached_property
    def _readers(self) -> dict[int, list[OpIr]]:
        readers = defaultdict(list)
        for op in self._computation.ops:
            for tensor in op.inputs:
                readers[tensor.id].append(op)
        return readers

    @functools.cached_property
    def _outputs(self) -> set[int]:
        return set(self._computation.outputs)
