"""Which ops matter, and when each value stops mattering."""

from collections.abc import Iterable, Sequence

from ir.dim import Dim
from ir.op import OpIr
from ir.ops.selection import AsSizeOpIr
from ir.tensor import TensorIr


def without_dead_ops(ops: Sequence[OpIr], wanted: Iterable[int]) -> list[OpIr]:
    """The ops that the handles in ``wanted`` depend on, and those that may give a named size its value."""
    needed, kept = set(wanted), []
    for op in reversed(ops):
        if any(tensor.id in needed for tensor in op.outputs) or (type(op) is AsSizeOpIr and type(op.size) is Dim):
            kept.append(op)
            needed.update(tensor.id for tensor in op.inputs)
    return kept[::-1]


def last_uses(ops: Sequence[OpIr], keep: Iterable[int]) -> list[list[TensorIr]]:
    """For each op, the tensors that nothing needs after it, leaving out the handles in ``keep``."""
    seen, found = set(keep), []
    for op in reversed(ops):
        last = []
        for tensor in op.inputs + op.outputs:
            if tensor.id not in seen:
                seen.add(tensor.id)
                last.append(tensor)
        found.append(last)
    return found[::-1]


def sole_readers(ops: Sequence[OpIr], keep: Iterable[int]) -> dict[int, int]:
    """The position of the one op that reads a handle, for each handle that is read once and is not in ``keep``."""
    readers: dict[int, int] = {}
    shared = set(keep)
    for position, op in enumerate(ops):
        for tensor in op.inputs:
            if tensor.id in readers:
                shared.add(tensor.id)
            readers[tensor.id] = position
    return {handle: position for handle, position in readers.items() if handle not in shared}
