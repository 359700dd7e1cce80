"""Ops that move elements about, convert them, or make them from numbers."""

from ir import ops
from ir.dtype import DType
from ir.onnx.conv import pads
from ir.onnx.emitter import Emitter, Value, rule


@rule(ops.ReshapeOpIr)
def reshape(g: Emitter, op: ops.ReshapeOpIr) -> Value:
    return g.reshape(op.x, op.shape)


@rule(ops.PermuteOpIr)
def permute(g: Emitter, op: ops.PermuteOpIr) -> Value:
    return g("Transpose", op.x, perm=op.dims) if op.dims else g.value(op.x)


@rule(ops.ExpandOpIr)
def expand(g: Emitter, op: ops.ExpandOpIr) -> Value:
    return g("Expand", op.x, g.constant(op.shape))


@rule(ops.SliceOpIr)
def take_slice(g: Emitter, op: ops.SliceOpIr) -> Value:
    return g.slice(op.x, op.dim, op.start, op.end, op.step)


@rule(ops.ConcatOpIr)
def concat(g: Emitter, op: ops.ConcatOpIr) -> Value:
    return g("Concat", *op.tensors, axis=op.dim)


@rule(ops.FlipOpIr)
def flip(g: Emitter, op: ops.FlipOpIr) -> Value:
    out = g.value(op.x)
    for axis in op.dims:
        out = g.slice(out, axis, -1, -op.x.shape[axis] - 1, -1)
    return out


@rule(ops.PadOpIr)
def pad(g: Emitter, op: ops.PadOpIr) -> Value:
    return g("Pad", op.x, g.constant(pads(op.padding)), op.value.value, mode=op.mode) if op.x.shape else g.value(op.x)


@rule(ops.CastOpIr)
def cast(g: Emitter, op: ops.CastOpIr) -> Value:
    return g.cast(op.x, op.dtype)


@rule(ops.FullOpIr)
def full(g: Emitter, op: ops.FullOpIr) -> Value:
    return g("Expand", g.value(op.value, op.dtype), g.constant(op.shape))


@rule(ops.ArangeOpIr)
def arange(g: Emitter, op: ops.ArangeOpIr) -> Value:
    steps = g.cast(g("Range", 0, g.constant(op.out.size), 1), DType.F64 if op.dtype.is_float else DType.I64)
    return g("Add", g("Mul", steps, op.step), op.start)
