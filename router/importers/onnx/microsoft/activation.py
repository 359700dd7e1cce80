"""Activations, some of them with the bias before them."""

from router import ops
from router.importers.onnx.table import Node, rule
from router.importers.rules import widened
from router.tensor import Tensor


@rule("com.microsoft.Gelu com.microsoft.BiasGelu")
def gelu(node: Node, x: Tensor, bias: Tensor | None = None) -> Tensor:
    return ops.gelu(x if bias is None else x + bias)


@rule("com.microsoft.FastGelu")
def fast_gelu(node: Node, x: Tensor, bias: Tensor | None = None) -> Tensor:
    return ops.gelu(x if bias is None else x + bias, "tanh")


@rule("com.microsoft.QuickGelu")
@widened
def quick_gelu(node: Node, x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return ops.silu(x) if alpha == 1 else x * ops.sigmoid(x * alpha)
