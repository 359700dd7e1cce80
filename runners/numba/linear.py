"""Matrix products."""

import ir
from runners.numba.compiler.program import Builder, NotCompilableError
from runners.numba.compiler.views import View
from runners.numba.epilogue import Epilogue, Fuse
from runners.numba.product import multiply
from runners.numba.table import lowering

_MIN_ROWS = 4


def _product(builder: Builder, left: View, right: View, epilogue: Epilogue, group_axes: int = 0) -> None:
    if not right.is_constant and left.size < _MIN_ROWS * right.size // right.shape[-1]:
        raise NotCompilableError  # Packing the right factor each time would take longer than the product.
    multiply(builder, left, right, epilogue, group_axes)


@lowering(ir.LinearOpIr, takes_epilogue=True, in_place=True)
def linear(builder: Builder, op: ir.OpIr, x: View, weight: View, bias: View | None, *, fuse: Fuse) -> View:
    epilogue = fuse(Epilogue.into(View.empty(op.outputs[0].shape, x.dtype)).plus(bias))
    _product(builder, x, weight, epilogue)
    return epilogue.out


@lowering(ir.LinearXBackwardOpIr, takes_epilogue=True, in_place=True)
def linear_x_backward(builder: Builder, op: ir.OpIr, weight: View, output_grad: View, *, fuse: Fuse) -> View:
    return linear(builder, op, output_grad, weight.transpose(1, 0), None, fuse=fuse)


@lowering(ir.LinearWeightBackwardOpIr, takes_epilogue=True, in_place=True)
def linear_weight_backward(builder: Builder, op: ir.OpIr, x: View, output_grad: View, *, fuse: Fuse) -> View:
    return linear(builder, op, x[None].moved(-1, 0), output_grad[None], None, fuse=fuse)


@lowering(ir.MatmulOpIr, takes_epilogue=True, in_place=True)
def matmul(builder: Builder, op: ir.MatmulOpIr, lhs: View, rhs: View, *, fuse: Fuse) -> View:
    if rhs.ndim == 1 or lhs.dtype.kind != "f":
        raise NotCompilableError
    full = fuse(Epilogue.into(View.empty(op.out.shape, lhs.dtype)))
    lhs, epilogue = (lhs, full) if lhs.ndim > 1 else (lhs[None], full.viewed(lambda view: view[..., None, :]))
    batch = epilogue.out.shape[:-2]
    lhs, rhs = (view.broadcast_to(batch + view.shape[-2:]) for view in (lhs, rhs))
    # Along an axis on which the right factor stays the same, the left one just has more rows.
    order = [*sorted(range(len(batch)), key=lambda axis: not rhs.strides[axis]), -2, -1]
    groups = sum(map(bool, rhs.strides[:-2]))
    right = rhs.transpose(*order)[(*[slice(None)] * groups, *[0] * (len(batch) - groups))]
    _product(builder, lhs.transpose(*order), right, epilogue.viewed(View.transpose, *order), groups)
    return full.out
