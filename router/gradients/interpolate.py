"""The gradient of interpolation."""

import ir
from router.emit import emit
from router.gradients.table import gradient_rule
from router.tensor import Tensor


@gradient_rule(ir.InterpolateOpIr)
def interpolate(op: ir.InterpolateOpIr, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
    return emit(ir.InterpolateBackwardOpIr, (x, grad), op.output_size, op.options)[0]
