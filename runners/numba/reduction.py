"""Sums and extremes over axes."""

import functools
import math
from collections.abc import Container, Sequence

import attrs

import ir
from ir.ops.conv import ConvBiasBackward
from ir.ops.reduction import Reduction
from ir.tensor import Shape
from runners.numba.compiler.flow import lanes_of, span, vectors
from runners.numba.compiler.half import F32, computed
from runners.numba.compiler.machine import TARGET
from runners.numba.compiler.maths import F64, min_of, reduce_lanes, sum_of
from runners.numba.compiler.memory import Lanes, MemRef
from runners.numba.compiler.program import Builder, NotCompilableError
from runners.numba.compiler.values import Value, Variable, constant, where
from runners.numba.compiler.views import View, cdiv, coalesced
from runners.numba.formulas import maximum
from runners.numba.loops import TASK_ELEMENTS, reshaped, unit_stride
from runners.numba.table import lowering

_MIN_LINE = 8
_LONG_TABLE = 1 << 16
_RUN = 128  # This many terms are summed in their own dtype, and those partial sums in f64.


def sum_over(builder: Builder, factors: Sequence[View], axes: Shape, shape: Shape, *, mean: bool = False) -> View:
    """The sum over ``axes`` of the product of ``factors``, in a new array of ``shape``."""
    first = factors[0]
    summed = [axis for axis in first.order if axis in axes]
    kept = [axis for axis in range(first.ndim) if axis not in axes]
    out = View.empty([first.shape[axis] for axis in kept], first.dtype)
    terms = coalesced([view.transpose(*kept, *summed).inner(len(kept)) for view in factors])
    heads = coalesced([out, *(view.transpose(*summed, *kept).inner(len(summed)) for view in factors)])
    heads = [view.at_least(1) for view in heads]
    divisor = float(terms[0].size if mean else 1)
    if terms[0].ndim and terms[0].strides[-1] == 1 and terms[0].shape[-1] >= _MIN_LINE:
        width = TARGET.lanes(first.dtype) * (4 if terms[0].shape[-1] > 256 else 1)
        lines = [[view.inner(-1), view.offsets(0, -1)] for view in terms]
        builder.launch(_sum_along, heads[0].shape, heads, lines, divisor, width=width)
    else:
        inner = min(range(heads[0].ndim), key=lambda axis: abs(heads[1].strides[axis]))
        heads = [view.moved(inner, -1) for view in heads]
        if heads[0].shape[-1] < _MIN_LINE and terms[0].size > _LONG_TABLE:
            raise NotCompilableError
        width = TARGET.width_for(heads[0].shape[-1], first.dtype, 8)
        grid = (*heads[0].shape[:-1], cdiv(heads[0].shape[-1], width))
        builder.launch(_sum_across, grid, heads, [view.offsets(0, view.ndim) for view in terms], divisor, width=width)
    return reshaped(builder, out, shape)


def _product(lines: list[MemRef], lanes: Lanes) -> Value:
    first, *others = (line[lanes] for line in lines)
    return math.prod(others, start=first)


def _sum_along(
    task: list[Value], heads: list[MemRef], lines: list[list[MemRef]], divisor: Value, *, width: int
) -> None:
    """One result for each task, with vectors along the last axis that is summed."""
    out, *starts = heads
    result = Variable(constant(0, F64))
    for row in span(0, lines[0][1].shape[0]):
        found = [
            attrs.evolve(line, address=start.part(*task).shifted(offsets[row]).address)
            for start, (line, offsets) in zip(starts, lines, strict=True)
        ]
        result += sum_of(found[0].shape[0], functools.partial(_product, found), out.dtype, width)
    out[tuple(task)] = (result / divisor).to(out.dtype)


def _sum_across(task: list[Value], heads: list[MemRef], tables: list[MemRef], divisor: Value, *, width: int) -> None:
    """A vector of results for each task."""
    out, *lines = (head.part(*task[:-1]) for head in heads)
    count = tables[0].shape[0]
    for lanes in lanes_of(task[-1], out.shape[0], width):
        result = Variable(constant(0, F64, width))
        for start in span(0, count, _RUN):
            run = Variable(constant(0, out.dtype, width))
            for term in span(start, min_of(start + _RUN, count)):
                run += _product([line.shifted(table[term]) for line, table in zip(lines, tables, strict=True)], lanes)
            result += run.to(F64)
        out[lanes] = (result / divisor).to(out.dtype)


@lowering(ir.SumOpIr, ir.MeanOpIr, suits=lambda op, constants: op.x.dtype.is_float)
def sum_or_mean(builder: Builder, op: ir.SumOpIr | ir.MeanOpIr, x: View) -> View:
    return sum_over(builder, [x], op.dim, op.out.shape, mean=isinstance(op, ir.MeanOpIr))


def _is_over_rows(op: Reduction, constants: Container[int]) -> bool:
    is_over_last = bool(op.dim) and sorted(op.dim) == list(range(op.x.ndim - len(op.dim), op.x.ndim))
    return is_over_last and not op.out.dtype.is_integer  # The kernel compares floats.


@lowering(ir.MaxOpIr, ir.MinOpIr, ir.AnyOpIr, ir.AllOpIr, reads_half=True, suits=_is_over_rows)
def extremum(builder: Builder, op: Reduction, x: View) -> View:
    """That of each piece of a row, and so on until one is left. ``any`` and ``all`` are those of truth values."""
    kept, largest = x.ndim - len(op.dim), isinstance(op, ir.MaxOpIr | ir.AnyOpIr)
    x = x.transpose(*range(kept), *[axis for axis in x.order if axis >= kept])
    rows = unit_stride(builder, reshaped(builder, x, (op.out.size, x.size // op.out.size)), -1)
    while True:
        out = View.empty((op.out.size, cdiv(rows.shape[1], TASK_ELEMENTS)), op.out.dtype.numpy)
        builder.launch(_extremes, out.shape, rows, out, sign=1 if largest else -1)
        if (rows := out).shape[1] == 1:
            return reshaped(builder, out, op.out.shape)


def _extremes(task: list[Value], rows: MemRef, out: MemRef, *, sign: int) -> None:
    row, start = rows.part(task[0]), task[1] * TASK_ELEMENTS
    result, compared = computed(out.dtype), F64 if out.dtype == F64 else F32
    best = Variable(constant(-math.inf, compared, 4 * TARGET.lanes(compared)))
    for lanes in vectors(start, min_of(start + TASK_ELEMENTS, row.shape[0]), best.width):
        best.set(maximum(lanes.masked(row[lanes].to(result).to(compared) * sign, -math.inf), best))
    has_nan = reduce_lanes("fmax", best.differs(best).to(compared)) > 0
    out[tuple(task)] = where(has_nan, math.nan, reduce_lanes("fmax", best) * sign).to(result)


@lowering(ir.LinearBiasBackwardOpIr)
def linear_bias_backward(builder: Builder, op: ir.LinearBiasBackwardOpIr, output_grad: View) -> View:
    return sum_over(builder, [output_grad], tuple(range(output_grad.ndim - 1)), op.out.shape)


@lowering(ConvBiasBackward)
def conv_bias_backward(builder: Builder, op: ir.OpIr, x: View, bias: View, output_grad: View) -> View:
    return sum_over(builder, [output_grad], (0, *range(2, output_grad.ndim)), bias.shape)
