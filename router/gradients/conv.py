"""Gradients of convolutions and transposed convolutions."""

from ir.ops.conv import Conv
from ir.ops.conv_transpose import ConvTranspose
from router.emit import emit
from router.gradients.table import gradient_rule, sibling
from router.tensor import Tensor


@gradient_rule(Conv, ConvTranspose)
def conv(
    op: Conv | ConvTranspose, grad: Tensor, out: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None
) -> tuple[Tensor | None, ...]:
    return (
        *emit(sibling(op, "x_backward"), (x, weight, grad), op.options),
        *emit(sibling(op, "weight_backward"), (x, weight, grad), op.options),
        None if bias is None else emit(sibling(op, "bias_backward"), (x, bias, grad))[0],
    )
