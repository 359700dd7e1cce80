"""Ops that move elements: those that only change a view, and those that copy."""

import itertools

import ir
from ir.ops.shape import Joining, Reshaping
from runners.numba.compiler.program import Builder, Linker, NotCompilableError
from runners.numba.compiler.views import Buffer, View
from runners.numba.loops import bordered, copied, number, reshaped
from runners.numba.table import lowering

Viewing = Reshaping | ir.PermuteOpIr | ir.TransposeOpIr | ir.ExpandOpIr | ir.SliceOpIr | ir.SplitOpIr | ir.FlipOpIr


def link_view(op: Viewing, linker: Linker, x: View) -> list[View]:
    """The op's results in a linked program. Only a reshape may need a job."""
    if not x.size:
        raise NotCompilableError
    match op:
        case ir.PermuteOpIr():
            return [x.transpose(*op.dims)]
        case ir.TransposeOpIr():
            swaps = {op.dim0: op.dim1, op.dim1: op.dim0}
            return [x.transpose(*[swaps.get(axis, axis) for axis in range(x.ndim)])]
        case ir.ExpandOpIr():
            return [x.broadcast_to(op.out.shape)]
        case ir.SliceOpIr():
            return [x.along(op.dim, slice(op.start, op.end, op.step))]
        case ir.SplitOpIr():
            return [x.along(op.dim, slice(*ends)) for ends in itertools.pairwise([0, *itertools.accumulate(op.sizes)])]
        case ir.FlipOpIr():
            return [x[tuple(slice(None, None, -1 if axis in op.dims else 1) for axis in range(x.ndim))]]
    shape = op.outputs[0].shape
    if view := x.reshaped(shape):
        return [view]
    builder, source = Builder(linker.pool), View(Buffer(), x.dtype, x.shape, x.strides)
    return linker.add(builder.program([source], [reshaped(builder, source, shape)]), [x], {})


@lowering(Joining, reads_half=True)
def join(builder: Builder, op: Joining, tensors: list[View]) -> View:
    """The result has the memory order of the largest part."""
    parts = [x.along(op.dim, None) for x in tensors] if isinstance(op, ir.StackOpIr) else tensors
    largest = max(parts, key=lambda part: part.size)
    out, start = View.empty(op.out.shape, largest.dtype, _order_like(largest)), 0
    for part in parts:
        copied(builder, part, out.along(op.dim, slice(start, start := start + part.shape[op.dim])))
    return out


def _order_like(x: View) -> list[int]:
    """The memory order of ``x``, in which the axes that have no stride keep their places."""
    moving = iter([axis for axis in x.order if x.strides[axis]])
    return [next(moving) if stride else axis for axis, stride in enumerate(x.strides)]


@lowering(ir.PadOpIr, reads_half=True, suits=lambda op, constants: op.mode == "constant")
def pad(builder: Builder, op: ir.PadOpIr, x: View) -> View:
    out = View.empty(op.out.shape, x.dtype, _order_like(x))
    return bordered(builder, x, out, [begin for begin, _ in op.padding], number(op.value.value, x.dtype))
