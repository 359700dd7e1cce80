"""Gradients of pools."""

from ir import DType, OpIr
from ir.builder import temporary_handle
from ir.op import stamp
from ir.ops.pool import AdaptiveAvgPool, AvgPool, MaxPool, MaxPoolWithIndices
from router.emit import emit
from router.gradients.table import gradient_rule, sibling
from router.tensor import Tensor


def keeping_indices(op: OpIr) -> OpIr:
    """A max pool as the one that gives the indices too, which its gradient needs. Any other op stays as it is."""
    if not isinstance(op, MaxPool):
        return op
    handles = iter([op.out.id, temporary_handle()])
    replacement: OpIr = sibling(op, "with_indices").create(op.x, op.options, DType.I64, handles.__next__)
    stamp(replacement, op.origin)
    return replacement


@gradient_rule(MaxPoolWithIndices)
def max_pool(op: MaxPoolWithIndices, grads: list[Tensor], outs: list[Tensor], x: Tensor) -> Tensor:
    return emit(sibling(op, "backward"), (x, grads[0], outs[1]), op.options)[0]


@gradient_rule(AvgPool)
def avg_pool(op: AvgPool, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
    return emit(sibling(op, "backward"), (x, grad), op.options)[0]


@gradient_rule(AdaptiveAvgPool)
def adaptive_avg_pool(op: AdaptiveAvgPool, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
    return emit(sibling(op, "backward"), (x, grad))[0]
