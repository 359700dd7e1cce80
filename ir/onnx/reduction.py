"""Reductions."""

import math

from ir import ops
from ir.dtype import DType
from ir.onnx.elementwise import as_number
from ir.onnx.emitter import Emitter, Value, rule
from ir.op import OpIr
from ir.ops.reduction import ArgExtreme, Quantifier, Reduction

_KINDS: dict[type[OpIr], str] = {
    ops.SumOpIr: "ReduceSum",
    ops.ProdOpIr: "ReduceProd",
    ops.MeanOpIr: "ReduceMean",
    ops.MaxOpIr: "ReduceMax",
    ops.MinOpIr: "ReduceMin",
    ops.AnyOpIr: "ReduceMax",
    ops.AllOpIr: "ReduceMin",
}


@rule(*_KINDS)
def reduce(g: Emitter, op: Reduction) -> Value:
    x = as_number(g, g.cast(op.x, op.out.dtype))
    if isinstance(op, ops.MaxOpIr | ops.MinOpIr):
        g.doubt_nan(x)
    out = g(_KINDS[type(op)], x, g.constant(op.dim), keepdims=int(op.keepdim)) if op.dim else x
    if op.out.dtype is DType.I64:  # ONNX Runtime takes some of these in f64.
        g.doubt(
            lambda: g(
                "Greater",
                g("Abs", g.cast(g("Concat", g.reshape(x, [-1]), g.reshape(out, [-1]), axis=0), DType.F64)),
                2.0**31,
            )
        )
    return g("Greater", out, 0) if isinstance(op, Quantifier) else out


@rule(ArgExtreme)
def arg_extreme(g: Emitter, op: ArgExtreme) -> Value:
    g.doubt_nan(op.x)
    x, order = as_number(g, op.x), [*(axis for axis in range(op.x.ndim) if axis not in op.dim), *op.dim]
    rows = g.reshape(
        x if order == sorted(order) else g("Transpose", x, perm=order),
        (op.out.size, math.prod(op.x.shape[axis] for axis in op.dim)),
    )
    (found,) = g.many("ArgMax" if isinstance(op, ops.ArgmaxOpIr) else "ArgMin", [DType.I64], rows, axis=1)
    return g.reshape(found, op.out.shape)


@rule(ops.CumsumOpIr)
def cumsum(g: Emitter, op: ops.CumsumOpIr) -> Value:
    return g("CumSum", g.cast(op.x, DType.F64 if op.x.dtype.is_float else DType.I64), g.constant(op.dim))


@rule(ops.TopkOpIr)
def topk(g: Emitter, op: ops.TopkOpIr) -> list[Value]:
    g.doubt_nan(op.x)
    return g.many("TopK", [op.x.dtype, DType.I64], op.x, g.constant([op.k]), axis=op.dim, largest=int(op.largest))
