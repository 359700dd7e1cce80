"""Products and convolutions, with the transposes before them or the activation after them."""

from collections.abc import Sequence
from typing import Any

from router.importers.onnx.conv import conv
from router.importers.onnx.linear import gemm, matmul
from router.importers.onnx.table import RULES, Node, constant, rule
from router.importers.rules import Refusal, widened
from router.shorthands import permute
from router.tensor import Tensor

_PARAMETERS = {
    "Elu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
    "LeakyRelu": ("alpha",),
    "Relu": (),
    "Selu": ("alpha", "gamma"),
    "Sigmoid": (),
    "Softplus": (),
    "Tanh": (),
}
"""The activations that can be fused, with their attributes in order."""


def _activated(node: Node, x: Tensor, name: str, parameters: Sequence[float | None]) -> Any:
    if not name:
        return x
    if name == "Clip":
        return RULES[name](node, x, *(constant(bound, x.dtype) for bound in parameters))
    if name not in _PARAMETERS:
        raise Refusal(f"the activation {name!r} is not supported")
    pairs = zip(_PARAMETERS[name], parameters, strict=False)
    return RULES[name](node, x, **{key: value for key, value in pairs if value is not None})


def _transposed(x: Tensor, matrix: int, batch: int) -> Tensor:
    """``batch`` says that the rows are the first axis, before those of the batch."""
    order = [*range(1, x.ndim - 1), 0, x.ndim - 1] if batch else list(range(x.ndim))
    return permute(x, [*order[:-2], *order[-2:][::-1]] if matrix else order)


@rule("com.microsoft.FusedMatMul com.microsoft.TransposeMatMul")
@widened
def fused_matmul(
    node: Node,
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    product = matmul(node, _transposed(a, transA, transBatchA), _transposed(b, transB, transBatchB))
    return product if alpha == 1 else product * alpha


@rule("com.microsoft.FusedGemm")
def fused_gemm(
    node: Node,
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Any:
    product = gemm(node, a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    second = activation_gamma if activation == "Selu" else activation_beta
    return _activated(node, product, activation, (activation_alpha, second))


@rule("com.microsoft.FusedConv")
def fused_conv(
    node: Node,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **window: Any,
) -> Any:
    y = conv(node, x, weight, bias, **window)
    return _activated(node, y if residual is None else y + residual, activation, activation_params)
