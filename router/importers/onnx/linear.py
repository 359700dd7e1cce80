"""Matrix products."""

from ir.dim import same
from router import ops
from router.importers.onnx.dequantized import as_integer_matmul
from router.importers.onnx.table import Node, recorder, rule
from router.importers.rules import widened
from router.tensor import Tensor


@rule("MatMul")
def matmul(node: Node, lhs: Tensor, rhs: Tensor) -> Tensor:
    if (product := as_integer_matmul(lhs, rhs)) is not None:
        return product
    is_weight = rhs.ndim == 2 and rhs.dtype.is_float and recorder().knows(rhs)
    return ops.linear(lhs, rhs) if is_weight else lhs @ rhs


@rule("Gemm")
def gemm(
    node: Node,
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    a, b = ops.transpose(a, -1, -2) if transA and a.ndim > 1 else a, b.T if transB else b
    c = c if beta else None
    if a.dtype.is_half and alpha == 1 and (c is None or (beta == 1 and same(c.shape, b.shape[1:]))):
        return ops.linear(a, b, c)
    return _scaled_product(node, a, b, c, alpha, beta)


@widened
def _scaled_product(node: Node, a: Tensor, b: Tensor, c: Tensor | None, alpha: float, beta: float) -> Tensor:
    product = matmul(node, a, b) if alpha == 1 else matmul(node, a, b) * alpha
    return product if c is None else product + (c if beta == 1 else c * beta)


@rule("Einsum")
@widened
def einsum(node: Node, *operands: Tensor, equation: str) -> Tensor:
    return ops.einsum(equation, *operands)
