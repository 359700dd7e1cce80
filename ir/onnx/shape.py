"""Ops that move elements, convert them, or make them from numbers."""

from ir import ops
from ir.dtype import DType
from ir.onnx.arithmetic import promoted, with_number
from ir.onnx.emitter import Emitter, Value, is_empty, rule


@rule(ops.ReshapeOpIr)
def reshape(g: Emitter, op: ops.ReshapeOpIr) -> Value:
    return g.reshape(op.x, op.out.shape)


@rule(ops.PermuteOpIr)
def permute(g: Emitter, op: ops.PermuteOpIr) -> Value:
    return g.transpose(op.x, op.dims)


@rule(ops.ExpandOpIr)
def expand(g: Emitter, op: ops.ExpandOpIr) -> Value:
    return g("Expand", op.x, g.constant(op.out.shape))


@rule(ops.SliceOpIr)
def take_slice(g: Emitter, op: ops.SliceOpIr) -> Value:
    return g.slice(op.x, op.dim, op.start, op.end, op.step)


@rule(ops.ConcatOpIr)
def concat(g: Emitter, op: ops.ConcatOpIr) -> Value:
    return g("Concat", *(part for part in op.tensors if not is_empty(part)), axis=op.dim)


@rule(ops.FlipOpIr)
def flip(g: Emitter, op: ops.FlipOpIr) -> Value:
    out = g.value(op.x)
    for axis in op.dims:
        out = g.slice(out, axis, -1, -op.x.shape[axis] - 1, -1)
    return out


@rule(ops.PadOpIr)
def pad(g: Emitter, op: ops.PadOpIr) -> Value:
    if is_empty(op.x):
        return g.full(op.value, op.x.dtype, op.out.shape)
    x = promoted(g, g.cast(op.x, op.x.dtype.compute))  # ONNX Runtime's own widening would skip a rounding to f16.
    return g.pad(x, op.padding, op.value.value, op.mode)


@rule(ops.CastOpIr)
def cast(g: Emitter, op: ops.CastOpIr) -> Value:
    return g.cast(op.x, op.dtype)


@rule(ops.FullOpIr)
def full(g: Emitter, op: ops.FullOpIr) -> Value:
    return g.full(op.value, op.dtype, op.shape)


@rule(ops.ArangeOpIr)
def arange(g: Emitter, op: ops.ArangeOpIr) -> Value:
    steps = g.range(op.out.size)
    if not op.dtype.is_float:
        return g("Add", g("Mul", steps, op.step), op.start)
    scaled = with_number(g, "Mul", g.cast(steps, DType.F64), op.step, op.out.shape)
    return with_number(g, "Add", scaled, op.start, op.out.shape)
