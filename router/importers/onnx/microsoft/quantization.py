"""Products with quantised weights, and the ops that go from quantised tensors to quantised tensors."""

import functools
from typing import Any

import attrs

from ir import DType, InvalidOpError
from ir.dim import ceil_div
from router import ops
from router.importers.onnx.quantization import dequantize, dynamic_quantize, matmul_integer, quantize, requantized
from router.importers.onnx.table import RULES, Node, constant, rule, without
from router.importers.rules import Refusal
from router.shorthands import cast, permute, reshape, wide
from router.tensor import Tensor

rule("com.microsoft.QuantizeLinear")(quantize)
rule("com.microsoft.DequantizeLinear")(dequantize)


@rule("com.microsoft.MatMulIntegerToFloat")
def integer_to_float(
    node: Node,
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    y = cast(matmul_integer(node, a, b, a_zero, b_zero), DType.F32) * (wide(a_scale) * wide(b_scale))
    return cast(y if bias is None else y + wide(bias), a_scale.dtype)


@rule("com.microsoft.DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    node: Node, a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    steps, scale, zero = dynamic_quantize(node, a)
    return integer_to_float(node, steps, b, scale, b_scale, zero, b_zero, bias)


@rule("com.microsoft.QGemm")
def quantized_gemm(
    node: Node,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    c: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    sums = matmul_integer(node, a.T if transA else a, b.T if transB else b, a_zero, b_zero)
    sums, scale = sums if c is None else sums + c, alpha * a_scale * b_scale
    if y_scale is None:
        return cast(sums, DType.F32) * scale
    return requantized(sums, scale, y_scale, constant(0, a.dtype) if y_zero is None else y_zero)


def _in_floats(name: str, node: Node, *operands: Any, first: Any = (), **attributes: Any) -> Tensor:
    """ONNX's op ``name``, between a ``dequantize`` of each input and a ``quantize``.

    Args:
        operands: Each input with its scale and its zero point, and then the result's scale and zero point.
        first: The op's inputs before those, which are not quantised.
    """
    triples: list[Any] = [(*operands[at : at + 3], None, None)[:3] for at in range(0, len(operands), 3)]
    *inputs, (scale, zero, _) = triples
    y = RULES[name](node, *first, *(dequantize(node, *parts) for parts in inputs), **attributes)
    return quantize(node, y, scale, constant(0, operands[0].dtype) if zero is None else zero)


def _elementwise(name: str, node: Node, *operands: Any) -> Tensor:
    return _in_floats(name, node, *operands)


for _name in ("Add", "Mul", "Sigmoid"):
    rule(f"com.microsoft.QLinear{_name}")(functools.partial(_elementwise, _name))


@rule("com.microsoft.QLinearLeakyRelu")
def quantized_leaky_relu(node: Node, *operands: Any, alpha: float = 0.01) -> Tensor:
    return _in_floats("LeakyRelu", node, *operands, alpha=alpha)


@rule("com.microsoft.QLinearSoftmax")
def quantized_softmax(node: Node, *operands: Any, opset: int, axis: int = -1) -> Tensor:
    return _in_floats("Softmax", attrs.evolve(node, opset=opset), *operands, axis=axis)


@rule("com.microsoft.QLinearConcat")
def quantized_concat(node: Node, scale: Tensor, zero: Tensor, *operands: Any, axis: int) -> Tensor:
    return _in_floats("Concat", node, *operands, scale, zero, axis=axis)


@rule("com.microsoft.QLinearWhere")
def quantized_where(node: Node, condition: Tensor, *operands: Any) -> Tensor:
    return _in_floats("Where", node, *operands, first=[condition])


def _pool(name: str, node: Node, x: Tensor, *parameters: Any, channels_last: int = 0, **window: Any) -> Tensor:
    if not channels_last:
        return _in_floats(name, node, x, *parameters, **window)
    y = _in_floats(name, node, permute(x, (0, x.ndim - 1, *range(1, x.ndim - 1))), *parameters, **window)
    return permute(y, (0, *range(2, x.ndim), 1))


for _name in ("AveragePool", "GlobalAveragePool"):
    rule(f"com.microsoft.QLinear{_name}")(functools.partial(_pool, _name))


def _unpacked(packed: Tensor, rows: int, bits: int) -> Tensor:
    """Each row's numbers, one to a byte. A packed byte has its first number in its lowest bits."""
    numbers = reshape(packed, (rows, packed.size // rows, 1))
    if bits < 8:
        numbers = numbers // constant([2**shift for shift in range(0, 8, bits)], DType.U8) % 2**bits
    return ops.flatten(numbers, 1)


@rule("com.microsoft.MatMulNBits")
def matmul_n_bits(
    node: Node,
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    g_idx: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    accuracy_level: int = 0,
    bits: int = 4,
    weight_prepacked: int = 0,
) -> Tensor:
    """``accuracy_level`` allows a runtime to round ``a``, which this does not."""
    without(g_idx=g_idx, weight_prepacked=weight_prepacked)
    if bits not in (2, 4, 8):
        raise Refusal(f"weights of {bits} bits are not supported")
    if b.dtype is not DType.U8:
        raise InvalidOpError(f"its weights must be u8, not {b.dtype}")
    blocks = ceil_div(K, block_size)
    steps = reshape(_unpacked(b, N, bits), (N, blocks, block_size))
    scales = reshape(wide(scales), (N, blocks, 1))
    if zeros is None:
        weight = ops.dequantize(steps, scales, 2 ** (bits - 1))
    elif zeros.dtype is DType.U8:
        weight = ops.dequantize(steps, scales, reshape(_unpacked(zeros, N, bits)[:, :blocks], scales.shape))
    else:
        weight = (ops.dequantize(steps, 1) - reshape(wide(zeros), scales.shape)) * scales
    return ops.linear(a, cast(ops.flatten(weight, 1)[:, :K], a.dtype).T, bias)
