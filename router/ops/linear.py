"""Matrix products."""

import ir
from router.emit import emit
from router.tensor import Tensor, TensorLike


def linear(x: TensorLike, weight: TensorLike, bias: TensorLike | None = None) -> Tensor:
    """``x @ weight + bias``. ``weight`` is ``[in, out]``, **the transpose of PyTorch's**; ``x`` is ``[..., in]``."""
    return emit(ir.LinearOpIr, (x, weight, bias))[0]


def linear_x_backward(weight: TensorLike, output_grad: TensorLike) -> Tensor:
    """The gradient of ``linear`` for ``x``."""
    return emit(ir.LinearXBackwardOpIr, (weight, output_grad))[0]


def linear_weight_backward(x: TensorLike, output_grad: TensorLike) -> Tensor:
    """The gradient of ``linear`` for ``weight``, as ``[in, out]``."""
    return emit(ir.LinearWeightBackwardOpIr, (x, output_grad))[0]


def linear_bias_backward(output_grad: TensorLike) -> Tensor:
    """The gradient of ``linear`` for ``bias``."""
    return emit(ir.LinearBiasBackwardOpIr, (output_grad,))[0]


def matmul(lhs: TensorLike, rhs: TensorLike) -> Tensor:
    """The matrix product over the last two axes, as in NumPy: other axes broadcast, and a vector is a row or column."""
    return emit(ir.MatmulOpIr, (lhs, rhs))[0]


def cross(lhs: TensorLike, rhs: TensorLike, dim: int = -1) -> Tensor:
    """The cross product of the vectors of three elements along ``dim``. Both have one rank, and broadcast."""
    return emit(ir.CrossOpIr, (lhs, rhs), dim)[0]
