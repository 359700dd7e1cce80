"""Ops that take their indices from a tensor. For an index out of range they fall back, and NumPy reports it."""

from collections.abc import Iterator

import ir
from runners.numba.compiler.emitters import fall_back_if
from runners.numba.compiler.flow import span, when
from runners.numba.compiler.maths import min_of
from runners.numba.compiler.memory import Index, MemRef
from runners.numba.compiler.program import Builder
from runners.numba.compiler.values import INDEX, Value
from runners.numba.compiler.views import View, cdiv, coalesced
from runners.numba.loops import TASK_ELEMENTS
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


def _checked(index: Value, size: Index) -> Iterator[Value]:
    """A branch for an index that is in range."""
    index = index.to(INDEX)
    fall_back_if(~(is_inside := (index >= 0) & (index < size)))
    with when(is_inside):
        yield index
