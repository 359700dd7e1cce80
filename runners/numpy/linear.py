"""Matrix products."""

import math

import numpy as np

import ir
from ir.dtype import Array
from runners.numpy.sums import product
from runners.numpy.table import kernel
from runners.sums import LONG_PRODUCT


def _rows(x: Array) -> Array:
    """``x`` as one matrix, for one product in place of one for each leading index."""
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


@kernel(ir.LinearOpIr)
def linear(op: ir.LinearOpIr, x: Array, weight: Array, bias: Array | None) -> Array:
    is_plain = x.ndim == 2 and len(weight) <= LONG_PRODUCT  # For tiny layers, `dot` is the fastest call.
    out: Array = x.dot(weight) if is_plain else product(_rows(x), weight).reshape(op.out.shape)
    if bias is not None:
        out += bias
    return out


@kernel(ir.LinearXBackwardOpIr)
def linear_x_backward(op: ir.LinearXBackwardOpIr, weight: Array, output_grad: Array) -> Array:
    return product(_rows(output_grad), weight.T).reshape(op.out.shape)


@kernel(ir.LinearWeightBackwardOpIr)
def linear_weight_backward(op: ir.OpIr, x: Array, output_grad: Array) -> Array:
    return product(_rows(x).T, _rows(output_grad))


@kernel(ir.LinearBiasBackwardOpIr)
def linear_bias_backward(op: ir.OpIr, output_grad: Array) -> Array:
    rows = _rows(output_grad)
    return product(np.ones(len(rows), rows.dtype), rows)


@kernel(ir.MatmulOpIr)
def matmul(op: ir.MatmulOpIr | ir.IntegerMatmulOpIr, lhs: Array, rhs: Array) -> Array:
    return product(_rows(lhs), rhs).reshape(op.out.shape) if lhs.ndim > 2 == rhs.ndim else product(lhs, rhs)


@kernel(ir.CrossOpIr)
def cross(op: ir.CrossOpIr, lhs: Array, rhs: Array) -> Array:
    return np.cross(lhs, rhs, axis=op.dim)
