"""How much memory an op may need while it runs, beyond its inputs and outputs."""

import functools
import math
from collections.abc import Callable

import ir
from ir import OpIr
from ir.ops.conv import Conv, ConvBackward
from ir.ops.conv_transpose import ConvTranspose, ConvTransposeBackward
from ir.ops.elementwise import Elementwise
from ir.ops.random import Draw
from ir.ops.shape import Movement

_WINDOWED = (Conv, ConvBackward, ConvTranspose, ConvTransposeBackward, ir.DeformConv2dOpIr, ir.DeformConv2dBackwardOpIr)
_LEAN = (Elementwise, Movement, ir.LinearOpIr, ir.MatmulOpIr)  # These copy an operand at most.
LEAN_FACTOR = 12
_NOT_LEAN = (ir.GatherOpIr, ir.PowOpIr, ir.ArangeOpIr)


is_lean: Callable[[type], bool] = functools.cache(
    lambda kind: issubclass(kind, _LEAN) and not issubclass(kind, _NOT_LEAN)
)
"""Whether an op's scratch is at most ``LEAN_FACTOR`` times the bytes of its operands, whatever its options."""


def scratch_bytes(op: OpIr) -> int:
    """An estimate from above, for the built-in kernels. It leaves out the few fixed megabytes that a thread reuses."""
    cells = width = widening = 0
    for tensor in op.inputs + op.outputs:
        cells += (size := math.prod(tensor.shape))
        width = max(width, tensor.dtype.itemsize)
        widening += 4 * size * tensor.dtype.is_half
    if is_lean(op.__class__):
        return widening + cells * width
    if isinstance(op, Draw | ir.DropoutOpIr):
        return 64 * op.out.size
    for tensor in op.inputs + op.outputs:
        if 0 in tensor.shape:  # It has no cells, but a kernel may build something as long as its other axes.
            cells += math.prod(filter(None, tensor.shape))
    return widening + 4 * max(width, 4) * (cells + _hidden_cells(op))


def _hidden_cells(op: OpIr) -> int:
    """The size of what a kernel builds on the way, where options can make that far larger than any operand."""
    if isinstance(op, _WINDOWED):
        options, (batch, channels, *sizes) = op.options, op.x.shape
        if isinstance(op, ConvTranspose | ConvTransposeBackward):
            channels = max(channels, op.weight.shape[1] * op.options.groups)
            sizes = [size * step for size, step in zip(sizes, options.stride, strict=True)]
        axes = zip(sizes, options.padding, op.weight.shape[2:], options.dilation, strict=True)
        return batch * channels * math.prod(size + sum(pair) + (taps - 1) * gap for size, pair, taps, gap in axes)
    if isinstance(op, ir.AttentionOpIr):
        return min(math.prod(op.scores_shape), 128 * op.key.shape[2])
    if isinstance(op, ir.GatherOpIr | ir.TopkOpIr | ir.CumsumOpIr | ir.ArangeOpIr):
        return sum(tensor.size for tensor in op.inputs + op.outputs)
    if hasattr(op, "spatial") or isinstance(op, ir.InterpolateOpIr | ir.InterpolateBackwardOpIr):
        # Done an axis at a time, so each axis may be at its longest at once; and each has a table of taps.
        shapes = [tensor.shape for tensor in op.inputs + op.outputs if tensor.ndim > 2]
        longest = list(map(max, zip(*shapes, strict=True)))
        return math.prod(longest) + 32 * sum(longest[2:])
    return 0
