"""The gradient of the CTC loss."""

import ir
from router.emit import emit
from router.gradients.table import gradient_rule
from router.tensor import Tensor


@gradient_rule(ir.CtcLossOpIr)
def ctc_loss(op: ir.CtcLossOpIr, grad: Tensor, out: Tensor, *operands: Tensor | None) -> list[Tensor | None]:
    options = op.blank, op.reduction, op.zero_infinity
    return [*emit(ir.CtcLossBackwardOpIr, (*operands, grad), *options), None, None, None]
