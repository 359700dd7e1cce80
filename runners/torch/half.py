"""The ops whose CUDA kernels take f16 and bf16 as they are, compute in f32, and round once. Others are widened."""

import numpy as np

import ir
from ir import OpIr, Scalar
from ir.op import schema_of
from ir.ops import conv, conv_transpose, pool
from ir.ops.elementwise import Elementwise
from runners.torch.activation import is_long_softmax
from runners.torch.arrays import rounded
from runners.torch.attention import is_fusible
from runners.torch.interpolate import needs_taps
from runners.torch.pool import has_whole_windows

_ALWAYS = (
    *(ir.MatmulOpIr, ir.LinearOpIr, ir.LinearXBackwardOpIr, ir.LinearWeightBackwardOpIr, ir.LinearBiasBackwardOpIr),
    *(conv.Conv, conv.ConvXBackward, conv.ConvBiasBackward, conv_transpose.ConvTranspose),
    *(ir.BatchNormOpIr, ir.LayerNormOpIr, ir.RmsNormOpIr, pool.MaxPool, pool.MaxPoolWithIndices),
    *(ir.SumOpIr, ir.MeanOpIr, ir.MaxOpIr, ir.MinOpIr, ir.ArgmaxOpIr, ir.ArgminOpIr, ir.TopkOpIr),
    *(ir.SigmoidOpIr, ir.SiluOpIr, ir.GeluOpIr, ir.LeakyReluOpIr, ir.MulOpIr),
)
_NEVER = (
    *(ir.FloorDivOpIr, ir.RemainderOpIr, ir.ErfOpIr, ir.SinhOpIr, ir.CoshOpIr, ir.HardSigmoidOpIr),
    *(ir.QuantizeOpIr, ir.DequantizeOpIr),
)


def keeps_half(op: OpIr) -> bool:
    if not all(tensor.size for tensor in op.inputs):
        return False
    match op:
        case _ if isinstance(op, _ALWAYS):
            return True
        case ir.AttentionOpIr():
            return is_fusible(op)
        case ir.SoftmaxOpIr() | ir.LogSoftmaxOpIr():
            return not is_long_softmax(op.x.shape, op.dim)
        case pool.AvgPool():
            return has_whole_windows(op)
        case pool.AdaptiveAvgPool():
            return op.spatial < 3
        case ir.InterpolateOpIr():
            return not needs_taps(op)
        case ir.DivOpIr(rhs=Scalar(value=divisor)):
            return 1e-30 < abs(divisor) < 1e30  # Its reciprocal must be an ordinary f32.
        case ir.PowOpIr(rhs=exponent):
            return isinstance(exponent, Scalar) and exponent.value in (2, 3)
        case _ if isinstance(op, _NEVER):
            return False
    return isinstance(op, Elementwise) and _has_exact_numbers(op)


def _has_exact_numbers(op: OpIr) -> bool:
    """Whether the op's numbers lose nothing when they are rounded to the dtype of its tensors."""
    numbers = [operand.value for operand in schema_of(type(op)).operands(op) if isinstance(operand, Scalar)]
    with np.errstate(over="ignore"):
        return all(rounded(number, op.inputs[0].dtype) == number for number in numbers)
