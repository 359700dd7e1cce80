"""Convolutions and transposed convolutions, with their gradients.

As in the NumPy runner, three functions serve them all: ``correlate``, and its adjoints ``spread`` (for the input) and
``weight_gradient``. Their images are ``[batch, *spatial, channels]``, and their weights as the ops have them.
"""

import itertools
import math
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import attrs

from ir.ops.conv import Conv, ConvBackward, ConvWeightBackward, ConvXBackward
from ir.ops.conv_transpose import (
    ConvTranspose,
    ConvTransposeBackward,
    ConvTransposeWeightBackward,
    ConvTransposeXBackward,
)
from ir.ops.window import Window
from ir.tensor import Shape
from runners.numba import winograd
from runners.numba.compiler.program import Builder, NotCompilableError
from runners.numba.compiler.views import View
from runners.numba.elementwise import per_channel
from runners.numba.epilogue import Epilogue, Fuse
from runners.numba.lines import correlate_depthwise, correlate_thin, is_depthwise, is_thin
from runners.numba.loops import bordered, channels_last, contiguous, fill, number, require_finite, unit_stride
from runners.numba.product import multiply
from runners.numba.reduction import sum_over
from runners.numba.stencil import sliding_taps, weighted_sum
from runners.numba.table import lowering

_Backward: TypeAlias = ConvBackward | ConvTransposeBackward

_FEW_CHANNELS = 8
_MAX_PHASES = 64


def _factors(builder: Builder, weight: View) -> View:
    """A depthwise weight as ``[*kernel, channels]``."""
    return contiguous(builder, weight[:, 0].moved(0, -1))


def _region(
    builder: Builder, x: View, starts: list[int], sizes: list[int], *, planar: bool = False, zero: View | None = None
) -> View:
    """A box of elements of ``x``, zero-padded where it is outside. Unless ``planar``, its channels are contiguous."""
    x = x[:, *[slice(max(start, 0), max(start + size, 0)) for start, size in zip(starts, sizes, strict=True)]]
    if x.shape[1:-1] == tuple(sizes):
        return x if planar else unit_stride(builder, x, -1)
    order = (0, -1, *range(1, x.ndim - 1)) if planar else None
    out = View.empty((x.shape[0], *sizes, x.shape[-1]), x.dtype, order)
    return bordered(builder, x, out, [0, *[max(-start, 0) for start in starts], 0], zero or number(0, x.dtype))


def _check_reach(reach: list[int], x: View, read: Shape) -> None:
    """Windows that skip most elements may reach so far into the padding that a padded copy is too large."""
    if math.prod(reach) > 2 * math.prod(read) + 8 * math.prod(x.shape[1:-1]):
        raise NotCompilableError


def padded_for(builder: Builder, x: View, window: Window, positions: Shape, **options: Any) -> View:
    """What the windows over ``x`` cover. It takes ``_region``'s options."""
    reach = [(count - 1) * step + span for count, step, span in zip(positions, window.stride, window.span, strict=True)]
    _check_reach(reach, x, positions + window.kernel)
    return _region(builder, x, [-begin for begin, _ in window.padding], reach, **options)


def windows_of(padded: View, window: Window, positions: Shape) -> View:
    """With ``positions`` in place of its spatial axes, and the kernel's axes at the end."""
    for axis, geometry in enumerate(zip(positions, window.stride, window.kernel, window.dilation, strict=True), 1):
        padded = padded.windows(axis, *geometry)
    return padded


def _patches(builder: Builder, x: View, window: Window, positions: Shape, *, planar: bool = False) -> View:
    """The windows over ``x``, as ``[batch, *positions, *kernel, channels]``."""
    padded = padded_for(builder, x, window, positions, planar=planar)
    return windows_of(padded, window, positions).moved(1 + len(positions), -1)


def by_group(view: View, groups: int) -> View:
    """``[..., channels]`` as ``[groups, ..., channels in a group]``."""
    return view.split(-1, groups).moved(-2, 0)


def correlate(builder: Builder, x: View, weight: View, window: Window, groups: int, epilogue: Epilogue) -> None:
    positions = epilogue.out.shape[1:-1]
    if is_depthwise(weight, groups):
        builder.once(require_finite, weight)  # The padding is skipped, but 0 * inf is NaN.
        correlate_depthwise(builder, x, builder.once(_factors, weight), window, epilogue)
    elif is_thin(weight, window, groups):
        builder.once(require_finite, weight)
        correlate_thin(builder, x, weight, window, groups, epilogue)
    elif groups == 1 and (side := winograd.best_side(weight, window, epilogue.out)):
        winograd.correlate(builder, x, weight, window, epilogue, side)
    else:
        patches = _patches(builder, x, window, positions, planar=x.shape[-1] < _FEW_CHANNELS)
        matrices = weight.split(0, groups).moved(2, -1).moved(1, -1)
        multiply(builder, by_group(patches, groups), matrices, epilogue.viewed(by_group, groups), 1)


def weight_gradient(builder: Builder, x: View, weight: View, grad: View, window: Window, groups: int) -> View:
    split = grad.ndim - 1
    if is_depthwise(weight, groups):
        patches = _patches(builder, x, window, grad.shape[1:-1])
        grads = unit_stride(builder, grad, -1)[(*[slice(None)] * split, *[None] * len(window.kernel))]
        factors = [patches, grads.broadcast_to(patches.shape)]
        # Line by line first, so that all the taps read a line while it is in the cache.
        lines = sum_over(builder, factors, (split - 1,), patches.shape[: split - 1] + patches.shape[split:])
        return (
            sum_over(builder, [lines], tuple(range(split - 1)), (*window.kernel, 1, groups)).moved(-1, 0).moved(-1, 1)
        )
    out = View.empty(weight.shape, x.dtype, (*range(1, weight.ndim), 0))
    patches = by_group(_patches(builder, x, window, grad.shape[1:-1], planar=True), groups)
    left = patches.transpose(0, -1, *range(1 + split, patches.ndim - 1), *range(1, 1 + split))
    multiply(builder, left, by_group(grad, groups), Epilogue.into(out.split(0, groups).moved(1, -1)), 1)
    return out


def spread(builder: Builder, grad: View, weight: View, window: Window, groups: int, epilogue: Epilogue) -> None:
    """Elements that lie a stride apart meet the same taps, so each such phase is a correlation with a stride of 1."""
    sizes, positions = epilogue.out.shape[1:-1], grad.shape[1:-1]
    if is_depthwise(weight, groups):
        taps = [axis.transposed() for axis in sliding_taps(window, sizes, positions)]
        weighted_sum(builder, grad, taps, epilogue, builder.once(_factors, weight))
        return
    if math.prod(window.stride) > _MAX_PHASES:
        raise NotCompilableError
    builder.once(require_finite, weight)  # It will be multiplied by padding that the op does not have.
    matrices = weight.split(0, groups).moved(1, -1).moved(1, -1)
    axes = [list(_phases(window, axis, size)) for axis, size in enumerate(sizes)]
    if groups == 1 and max(window.stride) == 1:
        mirrored = weight.moved(1, 0)[(..., *[slice(None, None, -1)] * len(sizes))]
        padding = tuple((-phases[0].first, 0) for phases in axes)
        correlate(builder, grad, mirrored, Window(window.kernel, window.stride, padding, window.dilation), 1, epilogue)
        return
    starts = [min(phase.first for phase in phases) for phases in axes]
    reach = [max(phase.end for phase in phases) - start for phases, start in zip(axes, starts, strict=True)]
    _check_reach(reach, grad, sizes + window.kernel)
    padded = _region(builder, grad, starts, reach)
    for phases in itertools.product(*axes):
        part = epilogue.viewed(operator.itemgetter((slice(None), *[phase.elements for phase in phases])))
        kernel = matrices[:, *[phase.taps for phase in phases]]
        if not kernel.size:
            fill(builder, number(0, grad.dtype), part)
            continue
        padding = tuple((start - phase.first, 0) for start, phase in zip(starts, phases, strict=True))
        moves = Window(kernel.shape[1:-2], (1,) * len(sizes), padding, tuple(phase.gap for phase in phases))
        patches = by_group(_patches(builder, padded, moves, part.out.shape[1:-1]), groups)
        multiply(builder, patches, kernel, part.viewed(by_group, groups), 1)


class _Phase(NamedTuple):
    """On one axis: some ``elements`` of the input, the ``taps`` that meet them, and the windows that those are in."""

    elements: slice
    taps: slice
    gap: int
    first: int
    end: int


def _phases(window: Window, axis: int, size: int) -> Iterator[_Phase]:
    length, step, (begin, _), gap = (part[axis] for part in attrs.astuple(window, recurse=False))
    shared = math.gcd(step, gap)
    for element in range(min(step, size)):
        last = next((tap for tap in range(length)[::-1][:step] if (element + begin - tap * gap) % step == 0), None)
        if last is None:
            yield _Phase(slice(element, None, step), slice(0), 1, 0, 1)
            continue
        first = (element + begin - last * gap) // step
        end = first + len(range(element, size, step)) + last // (step // shared) * (gap // shared)
        yield _Phase(slice(element, None, step), slice(last, None, -(step // shared)), gap // shared, first, end)


@lowering(Conv, ConvTranspose, takes_epilogue=True)
def conv(
    builder: Builder, op: Conv | ConvTranspose | _Backward, x: View, weight: View, bias: View | None, *, fuse: Fuse
) -> View:
    epilogue = fuse(Epilogue.into(channels_last(op.out.shape, x.dtype)).plus(bias and per_channel(bias, x.ndim)))
    apply = correlate if isinstance(op, Conv | ConvTransposeXBackward) else spread
    window = Window.of_conv(op)
    apply(builder, x.moved(1, -1), weight, window, op.options.groups, epilogue.viewed(View.moved, 1, -1))
    return epilogue.out


@lowering(ConvXBackward, ConvTransposeXBackward, takes_epilogue=True)
def conv_x_backward(builder: Builder, op: _Backward, x: View, weight: View, output_grad: View, *, fuse: Fuse) -> View:
    return conv(builder, op, output_grad, weight, None, fuse=fuse)


@lowering(ConvWeightBackward, ConvTransposeWeightBackward)
def conv_weight_backward(builder: Builder, op: _Backward, x: View, weight: View, output_grad: View) -> View:
    x, output_grad = x.moved(1, -1), output_grad.moved(1, -1)
    image, grad = (x, output_grad) if isinstance(op, ConvBackward) else (output_grad, x)
    return weight_gradient(builder, image, weight, grad, Window.of_conv(op), op.options.groups)
