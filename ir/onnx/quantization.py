"""Quantised tensors.

ONNX Runtime's fastest integer products are of u8 with i8. But on x86 without VNNI it adds pairs of those in 16 bits,
where they saturate. So they are of u8 with u8, unless a weight is too small for that to happen.
"""

from typing import Any

from ir import ops
from ir.dim import dims_in, minimum, possibly, same
from ir.dtype import DType
from ir.onnx.conv import window_attributes, with_padding
from ir.onnx.emitter import Emitter, Value, rule
from ir.ops.quantization import BYTES
from ir.ops.window import Window
from ir.tensor import TensorIr

_SMALL_WEIGHT = 2**15 // (2 * 255)


def _by_node(g: Emitter, kind: str, op: ops.QuantizeOpIr | ops.DequantizeOpIr, dtype: DType) -> Value | None:
    """ONNX's node for ``op``, if that has one: for bytes and f32, with parameters that vary along at most one axis."""
    shapes = [tensor.shape for tensor in op.inputs[1:]]
    axes = {axis for shape in shapes for axis in range(-len(shape), 0) if not same(shape[axis], 1)}
    if dtype not in BYTES or op.scale.dtype is not DType.F32 or len(axes) > 1:
        return None
    length = [op.x.shape[axis] for axis in axes]

    def parameter(given: TensorIr | None) -> Value:
        if given is None:
            return g.full(0, dtype, tuple(length))
        if same(given.shape, tuple(length)):
            return g.value(given)
        return g("Expand", g.reshape(given, (given.size,) if axes else ()), g.constant(length))

    attributes = {"axis": op.x.ndim + min(axes)} if axes else {}
    return g.many(kind, [op.out.dtype], op.x, parameter(op.scale), parameter(op.zero_point), **attributes)[0]


@rule(ops.QuantizeOpIr)
def quantize(g: Emitter, op: ops.QuantizeOpIr) -> Value | None:
    return _by_node(g, "QuantizeLinear", op, op.dtype)


@rule(ops.DequantizeOpIr)
def dequantize(g: Emitter, op: ops.DequantizeOpIr) -> Value | None:
    """ONNX Runtime would merge the node with its readers, into kernels that round their other operands, or saturate.

    A ``Sum`` of one term keeps them apart. Where the node cannot do it all it is the cast, so nothing is folded.
    """
    if (values := _by_node(g, "DequantizeLinear", op, op.x.dtype)) is not None:
        return g("Sum", values)
    if op.x.dtype not in BYTES:
        return None
    steps = g.cast(g.many("DequantizeLinear", [DType.F32], op.x, g.constant(1, DType.F32))[0], op.out.dtype)
    return g("Mul", g("Sub", steps, g.cast(op.zero_point, steps.dtype)) if op.zero_point else steps, op.scale)


def _operand(g: Emitter, x: TensorIr, zero: TensorIr | None, *, signed: bool = False) -> tuple[Value, Value]:
    """An operand, and its zero point as a number or a vector. Unless ``signed``, i8 becomes u8: both gain 128."""
    values = [g.value(x), g.value(zero or 0, x.dtype)]
    if x.dtype is DType.I8 and not signed:
        values = [g("BitwiseXor", g.cast(value, DType.U8), 128) for value in values]
    steps, point = values
    return steps, g.reshape(point, () if same(zero.size, 1) else (zero.size,)) if zero and zero.ndim else point


def _is_small_weight(g: Emitter, x: TensorIr) -> bool:
    steps = g.weights.get(x.id)
    return steps is not None and bool(steps.min() >= -_SMALL_WEIGHT and steps.max() <= _SMALL_WEIGHT)


def _is_number(zero: TensorIr | None) -> bool:
    return zero is None or same(zero.size, 1)


def _sums(g: Emitter, kind: str, *inputs: Value, **attributes: Any) -> Value:
    return g.many(kind, [DType.I32], *inputs, **attributes)[0]


@rule(ops.IntegerMatmulOpIr)
def integer_matmul(g: Emitter, op: ops.IntegerMatmulOpIr) -> Value | None:
    """ONNX Runtime takes one zero point for ``lhs``, and for ``rhs`` one, or one for each column of a matrix.

    It leaves the result of an empty sum unwritten.
    """
    inner = op.lhs.shape[-1]
    by_column = op.rhs_zero and op.rhs.ndim == 2 and same(op.rhs_zero.size, op.rhs.shape[1])
    if same(inner, 0) or not (_is_number(op.lhs_zero) and (by_column or _is_number(op.rhs_zero))):
        return None
    lhs, lhs_zero = _operand(g, op.lhs, op.lhs_zero)
    rhs, rhs_zero = _operand(g, op.rhs, op.rhs_zero, signed=_is_small_weight(g, op.rhs))
    sums = _sums(g, "MatMulInteger", lhs, rhs, lhs_zero, rhs_zero)
    return g("Mul", sums, minimum(inner, 1)) if possibly(inner == 0) else sums


@rule(ops.IntegerConvOpIr)
def integer_conv(g: Emitter, op: ops.IntegerConvOpIr) -> Value:
    """ONNX Runtime takes one zero point for the weight. With more, each times its window's sum is subtracted."""
    (x, x_zero), (weight, zero) = _operand(g, op.x, op.x_zero), _operand(g, op.weight, op.weight_zero)
    moves = Window.of_conv(op)
    x, moves = with_padding(g, x, moves, x_zero) if dims_in(moves.padding) else (x, moves)
    window = window_attributes(moves) | {"group": op.options.groups}
    if _is_number(op.weight_zero):
        return _sums(g, "ConvInteger", x, weight, x_zero, zero, **window)
    (channels, *patch), groups = op.weight.shape, op.options.groups
    totals = _sums(g, "ConvInteger", x, g.full(1, DType.U8, (groups, *patch)), x_zero, **window)
    totals = g("Gather", totals, g("Div", g.range(channels), channels // groups), axis=1)
    excess = g("Mul", totals, g.reshape(g.cast(zero, DType.I32), (-1, *[1] * (op.x.ndim - 2))))
    return g("Sub", _sums(g, "ConvInteger", x, weight, x_zero, **window), excess)
