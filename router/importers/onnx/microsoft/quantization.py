"""Products with quantised weights, whose results are floats."""

from ir import DType, InvalidOpError
from ir.dim import ceil_div
from router import ops
from router.importers.onnx.quantization import dequantize, matmul_integer, quantize
from router.importers.onnx.table import Node, constant, rule, without
from router.importers.rules import Refusal
from router.shorthands import cast, reshape, wide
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
    low, high = ops.clamp(ops.min(a), None, 0), ops.clamp(ops.max(a), 0, None)
    scale = ops.where(high == low, 1, (high - low) / 255)
    zero = quantize(node, -low, scale)
    return integer_to_float(node, quantize(node, a, scale, zero), b, scale, b_scale, zero, b_zero, bias)


def _unpacked(packed: Tensor, rows: int, bits: int) -> Tensor:
    """Each row's numbers, in f32. A byte has its first number in its lowest bits."""
    numbers = reshape(packed, (rows, packed.size // rows, 1))
    if bits < 8:
        numbers = numbers // constant([2**shift for shift in range(0, 8, bits)], DType.U8) % 2**bits
    return cast(ops.flatten(numbers, 1), DType.F32)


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
    if zeros is None:
        steps = steps - 2 ** (bits - 1)
    else:
        points = _unpacked(zeros, N, bits)[:, :blocks] if zeros.dtype is DType.U8 else wide(zeros)
        steps = steps - reshape(points, (N, blocks, 1))
    weight = ops.flatten(steps * reshape(wide(scales), (N, blocks, 1)), 1)[:, :K]
    return ops.linear(a, cast(weight, a.dtype).T, bias)
