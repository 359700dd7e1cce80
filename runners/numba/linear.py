"""Matrix products."""

import ir
from runners.numba.compiler.program import Stage, UnfitError
from runners.numba.compiler.views import View
from runners.numba.product import multiply
from runners.numba.sink import Sink, Tail
from runners.numba.table import stager

_FEWEST_ROWS = 4


def _product(stage: Stage, left: View, right: View, sink: Sink, group_axes: int = 0) -> None:
    if not right.is_constant and left.size < _FEWEST_ROWS * right.size // right.shape[-1]:
        raise UnfitError  # Packing the right factor each time would take longer than the product.
    multiply(stage, left, right, sink, group_axes)


@stager(ir.LinearOpIr)
def linear(stage: Stage, op: ir.OpIr, x: View, weight: View, bias: View | None, *, tail: Tail) -> View:
    sink = tail(Sink.into(View.empty(op.outputs[0].shape, x.dtype)).plus(bias))
    _product(stage, x, weight, sink)
    return sink.out


@stager(ir.LinearXBackwardOpIr)
def linear_x_backward(stage: Stage, op: ir.OpIr, weight: View, output_grad: View, *, tail: Tail) -> View:
    return linear(stage, op, output_grad, weight.transpose(1, 0), None, tail=tail)


@stager(ir.LinearWeightBackwardOpIr)
def linear_weight_backward(stage: Stage, op: ir.OpIr, x: View, output_grad: View, *, tail: Tail) -> View:
    return linear(stage, op, x[None].moved(-1, 0), output_grad[None], None, tail=tail)


@stager(ir.MatmulOpIr)
def matmul(stage: Stage, op: ir.MatmulOpIr, lhs: View, rhs: View, *, tail: Tail) -> View:
    if rhs.ndim == 1 or lhs.dtype.kind != "f":
        raise UnfitError
    whole = tail(Sink.into(View.empty(op.out.shape, lhs.dtype)))
    lhs, sink = (lhs, whole) if lhs.ndim > 1 else (lhs[None], whole.viewed(lambda view: view[..., None, :]))
    batch = sink.out.shape[:-2]
    lhs, rhs = (view.broadcast_to(batch + view.shape[-2:]) for view in (lhs, rhs))
    # Along an axis on which the right factor stays the same, the left one just has more rows.
    order = [*sorted(range(len(batch)), key=lambda axis: not rhs.strides[axis]), -2, -1]
    groups = sum(map(bool, rhs.strides[:-2]))
    right = rhs.transpose(*order)[(*[slice(None)] * groups, *[0] * (len(batch) - groups))]
    _product(stage, lhs.transpose(*order), right, sink.viewed(lambda view: view.transpose(*order)), groups)
    return whole.out
