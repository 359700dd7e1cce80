"""Gets ops that only move elements out of the way of those that compute."""

import attrs

from ir import ops
from ir.builder import Builder, temporary_handle
from ir.dim import expressions_in, same, surely
from ir.op import OpIr
from ir.ops.conv import Conv
from ir.ops.elementwise import Elementwise
from ir.ops.shape import Reshaping
from ir.passes.computation import Computation
from ir.passes.liveness import sole_readers, without_dead_ops
from ir.tensor import TensorIr


def merge_pads(computation: Computation) -> list[OpIr]:
    """Leaves the zeros that a pad puts round an image to the convolution after it, and drops a pad of nothing."""
    pads: dict[int, ops.PadOpIr] = {}
    merged: list[OpIr] = []
    for op in computation.ops:
        if not (isinstance(op, ops.PadOpIr | Conv) and computation.target.is_built_in(op)):
            merged.append(op)
        elif isinstance(op, Conv):
            merged.append(_padded(op, pads[op.x.id]) if op.x.id in pads else op)
        elif same(op.x.shape, op.out.shape):
            view = ops.ReshapeOpIr(op.x, op.out.shape, op.out, origin=op.origin)
            merged.append(view if computation.target.is_built_in(view) else op)
        else:
            merged.append(op)
            if _is_like_a_convs(op):
                pads[op.out.id] = op
    return without_dead_ops(merged, computation.outputs)


def _is_like_a_convs(pad: ops.PadOpIr) -> bool:
    """A convolution pads only its spatial axes, with zeros, and refuses one that is empty before that."""
    if (pad.mode, pad.value.value) != ("constant", 0) or expressions_in([pad.padding]):
        return False
    return not any(map(any, pad.padding[:2])) and all(surely(size > 0) for size in pad.x.shape[2:])


def _padded(conv: Conv, pad: ops.PadOpIr) -> Conv:
    padding = tuple((a + c, b + d) for (a, b), (c, d) in zip(conv.options.padding, pad.padding[2:], strict=True))
    return attrs.evolve(conv, x=pad.x, options=attrs.evolve(conv.options, padding=padding))


def delay_views(computation: Computation) -> list[OpIr]:
    """Puts a reshape or a permutation after the elementwise ops that read it, so they fuse with the op before it."""
    target, read_once = computation.target, sole_readers(computation.ops, computation.outputs)
    open_ended: set[int] = set()  # Results that an elementwise op could be fused after.
    views: dict[int, Reshaping | ops.PermuteOpIr] = {}
    delayed: list[OpIr] = []
    for op in computation.ops:
        view = next((views[x.id] for x in op.inputs if x.id in views and x.id in read_once), None)
        if view and target.is_fusible(op) and _commutes(op, view):
            *steps, op = _swapped(view, op)
            delayed += steps
            open_ended.add(op.inputs[0].id)
        if isinstance(op, Reshaping | ops.PermuteOpIr):
            if op.inputs[0].id in open_ended and target.is_built_in(op):
                views[op.outputs[0].id] = op
        elif target.takes_epilogue(op) or target.is_fusible(op):
            open_ended.update({op.outputs[0].id} & read_once.keys())
        delayed.append(op)
    return without_dead_ops(delayed, computation.outputs)


def _commutes(op: OpIr, view: OpIr) -> bool:
    """Operands without axes stay as they are, so the view must have some. All the others must have its shape."""
    (viewed,), shapes = view.outputs, [x.shape for x in op.inputs + op.outputs if x.ndim]
    return isinstance(op, Elementwise) and viewed.ndim > 0 and all(same(shape, viewed.shape) for shape in shapes)


def _swapped(view: Reshaping | ops.PermuteOpIr, op: OpIr) -> list[OpIr]:
    """Ops that undo the view on the other operands, apply ``op``, and then make the view of its result."""
    (source,), (out,), build = view.inputs, op.outputs, Builder(op.origin)
    result = TensorIr(temporary_handle(), source.shape, out.dtype)

    def before(x: TensorIr) -> TensorIr:
        if x.id in (out.id, view.outputs[0].id):
            return result if x.id == out.id else source
        if not x.ndim:
            return x
        if isinstance(view, ops.PermuteOpIr):
            return build(ops.PermuteOpIr, x, tuple(map(view.dims.index, range(x.ndim))))
        return build(ops.ReshapeOpIr, x, source.shape)

    moved = op.rewired(before)
    return [*build.ops, moved, view.rewired(lambda x: result if x.id == source.id else out)]
