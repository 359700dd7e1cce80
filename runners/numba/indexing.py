"""Ops that take their indices from a tensor. For an index out of range they fall back, and NumPy reports it."""

from collections.abc import Container, Iterator

import ir
from runners.numba.compiler.emitters import fall_back_if
from runners.numba.compiler.flow import span, vectors, when
from runners.numba.compiler.maths import min_of
from runners.numba.compiler.memory import Index, MemRef
from runners.numba.compiler.program import Builder
from runners.numba.compiler.values import INDEX, Value
from runners.numba.compiler.views import View, cdiv, coalesced
from runners.numba.loops import TASK_ELEMENTS, copy_width, reshaped
from runners.numba.table import lowering


@lowering(ir.GatherOpIr, reads_half=True)
def gather(builder: Builder, op: ir.GatherOpIr, x: View, index: View) -> View:
    out = View.empty(index.shape, x.dtype)
    firsts = x.along(op.dim, slice(1))[tuple(map(slice, index.shape))].broadcast_to(index.shape)
    views = [view.at_least(2) for view in coalesced([firsts, index, out])]
    grid = (*views[0].shape[:-1], cdiv(views[0].shape[-1], TASK_ELEMENTS))
    builder.launch(_gather, grid, views, *x.axes[op.dim])
    return out


def _gather(task: list[Value], views: list[MemRef], size: Value, stride: Value) -> None:
    (firsts, indices, out), start = (view.part(*task[:-1]) for view in views), task[-1] * TASK_ELEMENTS
    for at in span(start, min_of(start + TASK_ELEMENTS, out.shape[0])):
        for index in _checked(indices[at], size):
            out[at] = firsts.shifted(index * stride)[at]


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
        for index in _checked(indices[row], x.shape[0]):
            for lanes in vectors(0, out.shape[1], width):
                out[row, lanes] = x[index, lanes]


def _checked(index: Value, size: Index) -> Iterator[Value]:
    """A branch for an index that is in range."""
    index = index.to(INDEX)
    fall_back_if(~(is_inside := (index >= 0) & (index < size)))
    with when(is_inside):
        yield index
