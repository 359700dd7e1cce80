"""Ops that move elements: those that only change a view, and those that copy."""

import itertools
from collections.abc import Container

import ir
from ir.ops.shape import Joining, Reshaping
from runners.numba.compiler.emitters import fall_back_if
from runners.numba.compiler.flow import span, vectors, when
from runners.numba.compiler.maths import min_of
from runners.numba.compiler.memory import MemRef
from runners.numba.compiler.program import Builder, Linker, NotCompilableError
from runners.numba.compiler.values import INDEX, Value
from runners.numba.compiler.views import Buffer, View, cdiv, coalesced
from runners.numba.loops import TASK_ELEMENTS, bordered, copied, copy_width, number, reshaped
from runners.numba.table import lowering

Viewing = (
    Reshaping
    | ir.PermuteOpIr
    | ir.TransposeOpIr
    | ir.ExpandOpIr
    | ir.SliceOpIr
    | ir.SplitOpIr
    | ir.FlipOpIr
    | ir.StopGradientOpIr
)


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


def _has_long_rows(op: ir.EmbeddingOpIr | ir.IndexSelectOpIr, constants: Container[int]) -> bool:
    return isinstance(op, ir.EmbeddingOpIr) or op.dim < op.x.ndim - 1


@lowering(ir.EmbeddingOpIr, ir.IndexSelectOpIr, reads_half=True, suits=_has_long_rows)
def select(builder: Builder, op: ir.EmbeddingOpIr | ir.IndexSelectOpIr, x: View, indices: View) -> View:
    dim = op.dim if isinstance(op, ir.IndexSelectOpIr) else 0
    flat = reshaped(builder, indices, (indices.size,))
    out = View.empty((*x.shape[:dim], flat.size, *x.shape[dim + 1 :]), x.dtype)
    inner = [view.at_least(1) for view in coalesced([x.inner(dim + 1), out.inner(dim + 1)])]
    source, target = (
        view.with_axes(view.axes[: dim + 1] + row.axes) for view, row in zip((x, out), inner, strict=True)
    )
    run = cdiv(TASK_ELEMENTS, target.shape[-1])
    source, target = source.moved(dim, -2), target.moved(dim, -2)
    grid, width = (*target.shape[:-2], cdiv(flat.size, run)), copy_width(x)
    builder.launch(_select, grid, source, flat, target, run, width=width)
    return reshaped(builder, out, op.out.shape)


def _select(task: list[Value], x: MemRef, indices: MemRef, out: MemRef, run: Value, *, width: int) -> None:
    x, out, first = x.part(*task[:-1]), out.part(*task[:-1]), task[-1] * run
    for row in span(first, min_of(first + run, out.shape[0])):
        index = indices[row].to(INDEX)
        fall_back_if(~(is_inside := (index >= 0) & (index < x.shape[0])))
        with when(is_inside):
            for lanes in vectors(0, out.shape[1], width):
                out[row, lanes] = x[index, lanes]
