"""Records all the gradients of a convolution, transposed or not, in one call."""

from typing import NamedTuple

from ir.op import OP_CLASSES
from router.emit import emit_together
from router.tensor import Tensor, TensorLike


class ConvGradients(NamedTuple):
    x_grad: Tensor
    weight_grad: Tensor
    bias_grad: Tensor | None


def conv_gradients(
    name: str, x: TensorLike, weight: TensorLike, bias: TensorLike | None, output_grad: TensorLike, options: object
) -> ConvGradients:
    """The body of the function ``name``, such as ``conv2d_backward``."""
    forward = name.removesuffix("_backward")
    parts = [(OP_CLASSES[f"{forward}_{part}_backward"], (x, weight, output_grad), options) for part in ("x", "weight")]
    if bias is None:
        x_grad, weight_grad = emit_together(*parts)
        return ConvGradients(x_grad, weight_grad, None)
    return ConvGradients(*emit_together(*parts, (OP_CLASSES[f"{forward}_bias_backward"], (x, bias, output_grad))))
