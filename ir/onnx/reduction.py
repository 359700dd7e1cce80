"""Reductions. A mean is left to its decomposition: ONNX Runtime mistakes patterns with a ReduceMean for norms."""

import math

from ir import ops
from ir.dim import MAX_SIZE, bounds, maximum, minimum, same
from ir.dtype import DType
from ir.onnx.arithmetic import promoted
from ir.onnx.emitter import Emitter, Value, rule
from ir.ops.reduction import ArgExtremum, LogicalReduction, Reduction


def _length(op: Reduction) -> int:
    return math.prod(op.x.shape[axis] for axis in op.dim)


def _reduced(g: Emitter, kind: str, x: Value, op: Reduction) -> Value:
    return g(kind, x, g.constant(op.dim), keepdims=int(op.keepdim)) if op.dim else x


def _rows(g: Emitter, x: Value, op: Reduction) -> Value:
    """``x`` as a matrix with a row for each element of the output."""
    order = [*(axis for axis in range(op.x.ndim) if axis not in op.dim), *op.dim]
    return g.reshape(g.transpose(x, order), (op.out.size, _length(op)))


def nan_flags(g: Emitter, x: Value, dtype: DType = DType.I32) -> Value:
    """1 for each NaN and 0 for the rest. ONNX Runtime's max and min reductions skip NaN."""
    return g.cast(g("IsNaN", x), dtype)


@rule(ops.SumOpIr)
def reduce_sum(g: Emitter, op: ops.SumOpIr) -> Value:
    """Integers are multiplied by ones, which wraps. ONNX Runtime's ReduceSum would take them through f64."""
    if same(length := _length(op), 0):
        return g.full(0, op.out.dtype, op.out.shape)
    if op.x.dtype.is_float:
        return _reduced(g, "ReduceSum", g.for_sum(op.x, length), op)
    rows = _rows(g, g.cast(op.x, DType.I64), op)
    return g.reshape(g("MatMul", rows, g.full(1, DType.I64, (length, 1))), op.out.shape)


@rule(ops.ProdOpIr)
def product(g: Emitter, op: ops.ProdOpIr) -> Value:
    """Integers are multiplied pairwise, for the same reason."""
    if same(length := _length(op), 0):
        return g.full(1, op.out.dtype, op.out.shape)
    if op.x.dtype.is_float:
        return _reduced(g, "ReduceProd", g.value(op.x), op)
    rows = _rows(g, g.cast(op.x, DType.I64), op)
    rows, length = g.pad(rows, ((0, 0), (0, 1 - minimum(length, 1))), 1), maximum(length, 1)
    for _ in range((min(bounds(length)[1], MAX_SIZE) - 1).bit_length()):
        rows = g.pad(rows, ((0, 0), (0, length % 2)), 1)
        length = (length + 1) // 2
        pairs = g.reshape(rows, (op.out.size, length, 2))
        rows = g("Mul", *(g("Gather", pairs, g.constant(which), axis=2) for which in (0, 1)))
    return g.reshape(rows, op.out.shape)


@rule(ops.MaxOpIr, ops.MinOpIr)
def extremum(g: Emitter, op: Reduction) -> Value:
    """ONNX Runtime skips NaNs. The sum of the magnitudes finds them, several times faster than their flags would."""
    x = promoted(g, op.x)
    out = _reduced(g, "ReduceMax" if isinstance(op, ops.MaxOpIr) else "ReduceMin", x, op)
    if not x.dtype.is_float:
        return out
    return g("Where", g("IsNaN", _reduced(g, "ReduceSum", g("Abs", x), op)), math.nan, out)


@rule(LogicalReduction)
def logical_reduction(g: Emitter, op: LogicalReduction) -> Value:
    if same(_length(op), 0):
        return g.full(isinstance(op, ops.AllOpIr), DType.BOOL, op.out.shape)
    flags = promoted(g, g.cast(op.x, DType.BOOL))
    return g("Greater", _reduced(g, "ReduceMax" if isinstance(op, ops.AnyOpIr) else "ReduceMin", flags, op), 0)


@rule(ArgExtremum)
def arg_extremum(g: Emitter, op: ArgExtremum) -> Value:
    rows = _rows(g, promoted(g, op.x), op)
    (found,) = g.many("ArgMax" if isinstance(op, ops.ArgmaxOpIr) else "ArgMin", [DType.I64], rows, axis=1)
    if rows.dtype.is_float:
        nans = nan_flags(g, rows)
        (first_nan,) = g.many("ArgMax", [DType.I64], nans, axis=1)
        found = g("Where", g("Equal", g("ReduceMax", nans, g.constant([1])), 1), first_nan, found)
    return g.reshape(found, op.out.shape)


@rule(ops.CumsumOpIr)
def cumsum(g: Emitter, op: ops.CumsumOpIr) -> Value:
    return g("CumSum", g.cast(op.x, DType.F64 if op.x.dtype.is_float else DType.I64), g.constant(op.dim))


@rule(ops.TopkOpIr)
def topk(g: Emitter, op: ops.TopkOpIr) -> list[Value]:
    g.guard_nan(op.x)
    x = promoted(g, op.x)
    return g.many("TopK", [x.dtype, DType.I64], x, g.constant([op.k]), axis=op.dim, largest=int(op.largest))
