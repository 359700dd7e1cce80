"""Gradients of ops that move elements, or convert them."""

import ir
from ir.dim import same
from ir.ops.shape import Reshaping
from router import ops
from router.gradients.indexing import index_add
from router.gradients.table import gradient_rule
from router.tensor import Tensor


@gradient_rule(Reshaping)
def reshape(op: ir.OpIr, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
    return ops.reshape(grad, x.shape)


@gradient_rule(ir.PermuteOpIr)
def permute(op: ir.PermuteOpIr, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
    return ops.permute(grad, list(map(op.dims.index, range(x.ndim))))


@gradient_rule(ir.TransposeOpIr)
def transpose(op: ir.TransposeOpIr, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
    return ops.transpose(grad, op.dim0, op.dim1)


@gradient_rule(ir.ExpandOpIr)
def expand(op: ir.OpIr, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
    return grad


@gradient_rule(ir.FlipOpIr)
def flip(op: ir.FlipOpIr, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
    return ops.flip(grad, op.dims)


@gradient_rule(ir.CastOpIr)
def cast(op: ir.OpIr, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
    return ops.cast(grad, x.dtype)


@gradient_rule(ir.SliceOpIr)
def take_slice(op: ir.SliceOpIr, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
    first, end = op.first, op.first + out.shape[op.dim] * op.step
    if op.step > 1:
        return index_add(grad, op.dim, x.client.arange(first, end, op.step), x.shape[op.dim])
    return ops.pad(grad, [(first, size - end) if axis == op.dim else (0, 0) for axis, size in enumerate(x.shape)])


@gradient_rule(ir.ConcatOpIr)
def concat(op: ir.ConcatOpIr, grad: Tensor, out: Tensor, tensors: list[Tensor]) -> tuple[Tensor, ...]:
    return ops.split(grad, [part.shape[op.dim] for part in tensors], op.dim)


@gradient_rule(ir.StackOpIr)
def stack(op: ir.StackOpIr, grad: Tensor, out: Tensor, tensors: list[Tensor]) -> list[Tensor]:
    return [ops.squeeze(part, op.dim) for part in ops.split(grad, 1, op.dim)]


@gradient_rule(ir.SplitOpIr)
def split(op: ir.SplitOpIr, grads: list[Tensor], outs: list[Tensor], x: Tensor) -> Tensor:
    return ops.concat(grads, op.dim)


@gradient_rule(ir.PadOpIr)
def pad(op: ir.PadOpIr, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
    for axis, (size, pair) in enumerate(zip(x.shape, op.padding, strict=True)):
        if same(pair, (0, 0)):
            continue
        if op.mode == "constant":
            grad = ops.slice(grad, axis, pair[0], pair[0] + size)
        else:
            sources = ops.pad(x.client.arange(size), [pair], "reflect" if op.mode == "reflect" else "edge")
            grad = index_add(grad, axis, sources, size)
    return grad
