"""Convolutions as matrix products over unfolded patches, a block of windows at a time.

Three functions serve convolutions and transposed ones alike: ``correlate``, and its adjoints ``input_gradient``
and ``weight_gradient``. Patches are copied with the channels innermost, unless a group has so few that whole rows of
the image make longer runs: that order is called planar. Depthwise convolutions need no copy of the patches.
"""

import math

import numpy as np

from ir.dtype import Array
from ir.ops.conv import Conv, ConvBiasBackward, ConvWeightBackward, ConvXBackward
from ir.ops.window import Window
from ir.tensor import Shape
from runners.numpy.blocks import SCRATCH_BYTES, scratch, unbuffered
from runners.numpy.sums import product
from runners.numpy.table import kernel
from runners.numpy.window import allocate, channels_first, channels_last, patches, taps, window_blocks
from runners.sums import LONG_PRODUCT, LONG_SUM

_FEW_CHANNELS = 16


def packed(weight: Array) -> Array:
    """``weight`` with its memory in the order in which the kernels read it."""
    if _is_planar(weight):
        return np.ascontiguousarray(weight)
    return channels_first(np.ascontiguousarray(channels_last(weight)))


def by_group(x: Array, groups: int) -> Array:
    """Channels-last ``x`` as ``[groups, positions, channels in a group]``."""
    return x.reshape(-1, groups, x.shape[-1] // groups).transpose(1, 0, 2)


def add_bias(out: Array, bias: Array | None) -> None:
    """Adds to channels-last ``out``. NumPy is slow over short rows, so the bias is repeated along the last axis."""
    if bias is None:
        return
    if out.size < 1 << 15:
        out += bias
        return
    with unbuffered():
        out += bias[None].repeat(out.shape[-2], 0)


def channel_sums(x: Array) -> Array:
    """The sum of ``x`` over all but its channels."""
    planes = x.reshape(*x.shape[:2], math.prod(x.shape[2:]))
    total = np.zeros(x.shape[:2])
    for start in range(0, planes.shape[2], 4096):  # Short sums in the input's precision, and their total in f64.
        part = planes[:, :, start : start + 4096]
        total += part @ np.ones(part.shape[2], x.dtype)
    return np.asarray(total.sum(0), x.dtype)


def _is_planar(weight: Array) -> bool:
    return len(weight[0]) < _FEW_CHANNELS


def _is_depthwise(weight: Array, groups: int) -> bool:
    return weight.shape[:2] == (groups, 1) and groups >= _FEW_CHANNELS and weight[0].size <= LONG_SUM


def _matrices(weight: Array, groups: int) -> Array:
    """``weight`` as ``[groups, out in a group, patch size]``."""
    return (weight if _is_planar(weight) else channels_last(weight)).reshape(groups, len(weight) // groups, -1)


def _depthwise_factors(weight: Array) -> Array:
    """``weight`` as ``[*kernel, channels]``."""
    return np.moveaxis(weight[:, 0], 0, -1).copy()


def _block_size(weight: Array, groups: int) -> int:
    """How many windows' patches fit the scratch memory."""
    return SCRATCH_BYTES // (weight.nbytes // len(weight) * groups)


def _columns(x: Array, weight: Array, window: Window, positions: Shape, groups: int) -> Array:
    """The patches of channels-last ``x`` as ``[groups, windows, patch size]``, in scratch memory."""
    planar, split = _is_planar(weight), 1 + len(positions)
    pointwise = max(window.kernel + window.stride) == 1 and not any(begin for begin, _ in window.padding)
    if pointwise and positions == x.shape[1:-1]:
        return by_group(x, groups)
    view = patches(x, window, positions, planar)
    if planar:
        view = view.transpose(-1, *range(split, view.ndim - 1), *range(split))
    else:
        view = view.reshape(*view.shape[:-1], groups, -1).transpose(-2, *range(view.ndim - 1), -1)
    if not view.flags.c_contiguous:
        view, source = scratch(view.shape, x.dtype), view
        view[...] = source
    return view.reshape(groups, weight[0].size, -1).mT if planar else view.reshape(groups, -1, weight[0].size)


def _multiply(columns: Array, matrices: Array, out: Array) -> None:
    if 4 * out.shape[1] < out.shape[2]:  # BLAS is faster with the long side first, by more than the transpose costs.
        out[...] = product(matrices.mT, columns.mT).mT
    else:
        product(columns, matrices, out)


def _runs(x: Array, window: Window, positions: Shape) -> tuple[Array, str, str]:
    """Patches as ``[*rows, *kernel, run]``, and ``einsum``'s subscripts for the rows and the kernel.

    A run is one window's channels or, for longer inner loops, those of a whole line of windows that are adjacent.
    """
    view, spatial = patches(x, window, positions), len(positions)
    if window.stride[-1] > 1 or len(x) * math.prod(positions[:-1]) < 4:
        return view, "ndhw"[: spatial + 1], "ijk"[:spatial]
    view = np.moveaxis(view, spatial, -2)
    return view.reshape(*view.shape[:-2], -1), "ndh"[:spatial], "ijk"[:spatial]


def correlate(x: Array, weight: Array, bias: Array | None, window: Window, groups: int, positions: Shape) -> Array:
    """The product of ``weight``, ``[out, in / groups, *kernel]``, with the window at each of ``positions``."""
    x, out = channels_last(x), np.empty((len(x), *positions, len(weight)), x.dtype)
    depthwise = _is_depthwise(weight, groups)
    factors = _depthwise_factors(weight) if depthwise else _matrices(weight, groups).mT
    for block, moved, counts in window_blocks(window, out.shape[:-1], _block_size(weight, groups)):
        part = out[block]
        if depthwise:
            runs, rows, axes = _runs(x[block[0]], moved, counts)
            tiled, results = np.tile(factors, runs.shape[-1] // groups), part.reshape(*runs.shape[: len(rows)], -1)
            np.einsum(f"{rows}{axes}x,{axes}x->{rows}x", runs, tiled, out=results)
        else:
            _multiply(_columns(x[block[0]], weight, moved, counts, groups), factors, by_group(part, groups))
        add_bias(part, bias)
    return channels_first(out)


def weight_gradient(x: Array, weight: Array, grad: Array, window: Window, groups: int) -> Array:
    """The adjoint of ``correlate`` in its weight."""
    x, grad, total = channels_last(x), channels_last(grad), None
    depthwise = _is_depthwise(weight, groups)
    for block, moved, counts in window_blocks(window, grad.shape[:-1], min(_block_size(weight, groups), LONG_PRODUCT)):
        part = grad[block]
        if depthwise:
            runs, rows, axes = _runs(x[block[0]], moved, counts)
            part = np.ascontiguousarray(part).reshape(*runs.shape[: len(rows)], -1)
            term = np.einsum(f"{rows}{axes}x,{rows}x->{axes}x", runs, part)
            term = term.reshape(weight[0].size, -1, groups).sum(1).T
        else:
            term = by_group(part, groups).mT @ _columns(x[block[0]], weight, moved, counts, groups)
        total = term if total is None else np.add(total, term, out=total)
    if total is None:
        return np.zeros_like(weight)
    if _is_planar(weight):
        return np.reshape(total, weight.shape)
    return channels_first(total.reshape(channels_last(weight).shape))


@unbuffered()
def input_gradient(grad: Array, weight: Array, bias: Array | None, window: Window, groups: int, sizes: Shape) -> Array:
    """The adjoint of ``correlate`` in its input, which has spatial ``sizes``."""
    depthwise, inner = _is_depthwise(weight, groups), weight.shape[1]
    # With a stride of 1 this is a correlation too, but one that multiplies the weights by padding.
    cheaper = max(window.stride) == 1 and len(weight) <= 2 * inner * groups and weight.size < grad.size
    if cheaper and np.isfinite(weight).all():
        return correlate(grad, _mirrored(weight, groups), bias, _reversed(window), groups, sizes)
    planar, grad = _is_planar(weight) and not depthwise, channels_last(grad)
    factors = _depthwise_factors(weight) if depthwise else _matrices(weight, groups)
    is_long = math.prod(window.kernel) > LONG_SUM
    out = allocate((len(grad), *sizes, inner * groups), np.dtype(np.float64) if is_long else grad.dtype, planar)
    out[...] = 0 if bias is None else bias
    for block, moved, counts in window_blocks(window, grad.shape[:-1], _block_size(weight, groups)):
        part, target = grad[block], out[block[0]]
        if depthwise:
            part = np.ascontiguousarray(part)
            for tap, sources, windows in taps(moved, sizes, counts):
                target[:, *sources] += part[:, *windows] * factors[tap]
            continue
        grads = _patch_gradients(part, factors, window.kernel, planar)
        target = target.reshape(*target.shape[:-1], groups, inner)
        for tap, sources, windows in taps(moved, sizes, counts):
            target[:, *sources] += grads[tap][:, *windows]
    return channels_first(out).astype(grad.dtype, copy=False)


def _patch_gradients(grad: Array, matrices: Array, kernel: Shape, planar: bool) -> Array:
    """The gradient of each patch, as ``[*kernel, batch, *positions, groups, channels in a group]``."""
    (groups, _, width), windows = matrices.shape, grad.shape[:-1]
    rows = by_group(grad, groups)
    if planar:
        grads = product(matrices.mT, rows.mT, scratch((groups, width, rows.shape[1]), grad.dtype))
        grads = grads.reshape(groups, -1, *kernel, *windows)
        return grads.transpose(*range(2, grads.ndim), 0, 1)
    grads = product(rows, matrices, scratch((groups, rows.shape[1], width), grad.dtype))
    grads, split = grads.reshape(groups, *windows, *kernel, -1), 1 + len(windows)
    return grads.transpose(*range(split, grads.ndim - 1), *range(1, split), 0, -1)


def _mirrored(weight: Array, groups: int) -> Array:
    """``weight`` with its kernel flipped, and the input and output channels of each group swapped."""
    swapped = weight.reshape(groups, -1, *weight.shape[1:]).swapaxes(1, 2)
    return np.flip(swapped.reshape(-1, *swapped.shape[2:]), tuple(range(2, weight.ndim)))


def _reversed(window: Window) -> Window:
    padding = [
        (span - 1 - begin, span - 1 - end) for span, (begin, end) in zip(window.span, window.padding, strict=True)
    ]
    return Window(window.kernel, window.stride, tuple(padding), window.dilation)


@kernel(Conv)
def conv(op: Conv, x: Array, weight: Array, bias: Array | None) -> Array:
    return correlate(x, weight, bias, Window.of_conv(op), op.options.groups, op.out.shape[2:])


@kernel(ConvXBackward)
def conv_x_backward(op: ConvXBackward, x: Array, weight: Array, output_grad: Array) -> Array:
    return input_gradient(output_grad, weight, None, Window.of_conv(op), op.options.groups, x.shape[2:])


@kernel(ConvWeightBackward)
def conv_weight_backward(op: ConvWeightBackward, x: Array, weight: Array, output_grad: Array) -> Array:
    return weight_gradient(x, weight, output_grad, Window.of_conv(op), op.options.groups)


@kernel(ConvBiasBackward)
def conv_bias_backward(op: ConvBiasBackward, x: Array, bias: Array, output_grad: Array) -> Array:
    return channel_sums(output_grad)
