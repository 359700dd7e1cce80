"""Matrix products."""

from typing import Any

from ir import DType
from ir.dim import same
from router import ops
from router.importers.torch.table import Call, cast, rule
from router.shorthands import reshape, wide
from router.tensor import Tensor


@rule("linear")
def _linear(call: Call, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    matrix = ops.transpose(weight, 0, 1) if weight.ndim == 2 else weight
    return _affine(*(cast(value, call.dtype) for value in (x, matrix, bias)))


def _affine(x: Tensor, matrix: Tensor, bias: Tensor | None) -> Tensor:
    if x.dtype.is_float and matrix.ndim == 2 and (bias is None or same(bias.shape, matrix.shape[1:])):
        return ops.linear(x, matrix, bias)
    return ops.matmul(x, matrix) if bias is None else ops.matmul(wide(x), wide(matrix)) + cast(bias, x.dtype.compute)


@rule("mm bmm matmul")
def _matmul(call: Call, x: Tensor, y: Tensor, *_: Any) -> Tensor:
    return ops.matmul(cast(x, call.dtype), cast(y, call.dtype))


@rule("einsum")
def _einsum(call: Call, equation: str, operands: list[Tensor], path: list[int] | None) -> Tensor:
    """PyTorch's decomposition takes another way wherever a size is 1."""
    dtype = DType.I64 if call.dtype is DType.BOOL else call.dtype
    pairs = list(zip(path[::2], path[1::2], strict=True)) if path else None
    return ops.einsum(equation, *(cast(one, dtype) for one in operands), path=pairs)


@rule("addmm")
def _addmm(call: Call, bias: Tensor, x: Tensor, y: Tensor, beta: float, alpha: float) -> Tensor:
    dtype = call.dtype if alpha == 1 and beta in (0, 1) else call.dtype.compute
    bias, x, y, beta, alpha = (cast(value, dtype) for value in (bias, x, y, beta, alpha))
    scaled = None if beta == 0 else bias if beta == 1 else bias * beta
    return _affine(x if alpha == 1 else x * alpha, y, scaled)


@rule("addbmm")
def _addbmm(call: Call, bias: Tensor, x: Tensor, y: Tensor, beta: float, alpha: float) -> Tensor:
    """The sum over the batch is part of one product."""
    inner = x.shape[0] * x.shape[2]
    x, y = reshape(ops.transpose(x, 0, 1), (x.shape[1], inner)), reshape(y, (inner, y.shape[2]))
    return _addmm(call, bias, x, y, beta, alpha)


@rule("bilinear")
def _bilinear(call: Call, x: Tensor, y: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    x, y, weight, bias = map(wide, (x, y, weight, bias))
    outputs, left, right = weight.shape
    pairs = reshape(ops.unsqueeze(x, -1) * ops.unsqueeze(y, -2), (*x.shape[:-1], left * right))
    return _affine(pairs, ops.transpose(reshape(weight, (outputs, left * right)), 0, 1), bias)


@rule("linalg_cross")
def _cross(call: Call, lhs: Tensor, rhs: Tensor, dim: int) -> Tensor:
    return ops.cross(lhs, rhs, dim)
