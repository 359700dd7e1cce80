"""The gradient of deformable convolution."""

import ir
from router.emit import emit
from router.gradients.table import gradient_rule
from router.tensor import Tensor


@gradient_rule(ir.DeformConv2dOpIr)
def deform_conv2d(op: ir.DeformConv2dOpIr, grad: Tensor, out: Tensor, *operands: Tensor | None) -> list[Tensor | None]:
    gradients = iter(emit(ir.DeformConv2dBackwardOpIr, (*operands, grad), op.options))
    return [None if operand is None else next(gradients) for operand in operands]
