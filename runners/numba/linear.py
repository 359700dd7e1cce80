"""Matrix products."""

from collections.abc import Container

import ir
from ir.dim import surely
from runners.numba.compiler.half import computed
from runners.numba.compiler.program import Builder
from runners.numba.compiler.views import View
from runners.numba.epilogue import Epilogue, Fuse
from runners.numba.loops import widened
from runners.numba.product import multiply
from runners.numba.table import lowering

_MIN_ROWS = 4


def _is_worth_packing(op: ir.OpIr, constants: Container[int]) -> bool:
    """For few rows, packing the right factor each time would take longer than the product."""
    right = op.weight if isinstance(op, ir.LinearXBackwardOpIr) else op.inputs[1]
    if right.ndim == 1 or not right.dtype.is_float:
        return False
    return right.id in constants or not surely(op.flops < 2 * _MIN_ROWS * right.size)


_TRAITS = {"takes_epilogue": True, "in_place": True, "reads_half": True, "suits": _is_worth_packing}


@lowering(ir.LinearOpIr, **_TRAITS)
def linear(builder: Builder, op: ir.OpIr, x: View, weight: View, bias: View | None, *, fuse: Fuse) -> View:
    epilogue = fuse(Epilogue.into(View.empty(op.outputs[0].shape, computed(x.dtype))).plus(bias))
    multiply(builder, widened(builder, x), weight, epilogue)
    return epilogue.out


@lowering(ir.LinearXBackwardOpIr, **_TRAITS)
def linear_x_backward(builder: Builder, op: ir.OpIr, weight: View, output_grad: View, *, fuse: Fuse) -> View:
    return linear(builder, op, output_grad, weight.transpose(1, 0), None, fuse=fuse)


@lowering(ir.LinearWeightBackwardOpIr, **_TRAITS)
def linear_weight_backward(builder: Builder, op: ir.OpIr, x: View, output_grad: View, *, fuse: Fuse) -> View:
    return linear(builder, op, x[None].moved(-1, 0), output_grad[None], None, fuse=fuse)


@lowering(ir.MatmulOpIr, **_TRAITS)
def matmul(builder: Builder, op: ir.MatmulOpIr, lhs: View, rhs: View, *, fuse: Fuse) -> View:
    epilogue = fuse(Epilogue.into(View.empty(op.out.shape, computed(lhs.dtype))))
    multiply(builder, *as_groups(widened(builder, lhs), rhs, epilogue))
    return epilogue.out


def as_groups(lhs: View, rhs: View, epilogue: Epilogue) -> tuple[View, View, Epilogue, int]:
    """A batched product as ``multiply`` takes it."""
    if lhs.ndim == 1:
        lhs, epilogue = lhs[None], epilogue.viewed(lambda view: view[..., None, :])
    batch = epilogue.out.shape[:-2]
    lhs, rhs = (view.broadcast_to(batch + view.shape[-2:]) for view in (lhs, rhs))
    # Along an axis on which the right factor stays the same, the left one just has more rows.
    order = [*sorted(range(len(batch)), key=lambda axis: not rhs.strides[axis]), -2, -1]
    groups = sum(map(bool, rhs.strides[:-2]))
    right = rhs.transpose(*order)[(*[slice(None)] * groups, *[0] * (len(batch) - groups))]
    return lhs.transpose(*order), right, epilogue.viewed(View.transpose, *order), groups
