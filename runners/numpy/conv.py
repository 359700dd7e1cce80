"""Convolutions as matrix products over unfolded patches, a block of windows at a time.

Three functions serve convolutions and transposed ones alike: ``correlate``, and its adjoints ``spread`` (for the input)
and ``weight_gradient``. Patches are copied with the channels innermost, unless a group has so few that whole rows of
the image make longer runs: that order is called planar. Depthwise convolutions need no copy of the patches.
"""

import math

import numpy as np

from ir.dtype import Array
from ir.ops.conv import Conv, ConvBackward, ConvBiasBackward, ConvWeightBackward, ConvXBackward
from ir.ops.window import Window
from ir.tensor import Shape
from runners.numpy.blocks import SCRATCH_BYTES, scratch
from runners.numpy.table import kernel
from runners.numpy.window import allocate, channels_first, channels_last, patches, taps, window_blocks

_FEW_CHANNELS = 16


def packed(weight: Array) -> Array:
    """``weight`` with its memory in the order in which the kernels read it."""
    return (
        np.ascontiguousarray(weight)
        if _is_planar(weight)
        else channels_first(np.ascontiguousarray(channels_last(weight)))
    )


def by_group(x: Array, groups: int) -> Array:
    """Channels-last ``x`` as ``[groups, cells, channels in a group]``."""
    return x.reshape(-1, groups, x.shape[-1] // groups).transpose(1, 0, 2)


def add_bias(out: Array, bias: Array | None) -> None:
    """Adds to channels-last ``out``. NumPy is slow over short rows, so the bias is repeated along the last axis."""
    if bias is not None:
        out += bias if out.size < 1 << 14 or not out.flags.c_contiguous else bias[None].repeat(out.shape[-2], 0)


def channel_sums(x: Array) -> Array:
    """The sum of ``x`` over all but its channels."""
    planes = x.reshape(*x.shape[:2], math.prod(x.shape[2:]))
    total = np.zeros(x.shape[:2])
    for start in range(0, planes.shape[2], 4096):  # Short sums in the input's precision, and their total in f64.
        part = planes[:, :, start : start + 4096]
        total += part @ np.ones(part.shape[2], x.dtype)
    return np.asarray(total.sum(0), x.dtype)


def _is_planar(weight: Array) -> bool:
    return weight.shape[1] < _FEW_CHANNELS


def _is_depthwise(weight: Array, groups: int) -> bool:
    return weight.shape[:2] == (groups, 1) and groups >= _FEW_CHANNELS


def _matrices(weight: Array, groups: int) -> Array:
    """``weight`` as ``[groups, out in a group, cells of a patch]``."""
    return (weight if _is_planar(weight) else channels_last(weight)).reshape(groups, len(weight) // groups, -1)


def _block_size(weight: Array, groups: int) -> int:
    """How many windows' patches fit the scratch memory."""
    return SCRATCH_BYTES // (weight[0].nbytes * groups)


def _columns(x: Array, weight: Array, window: Window, positions: Shape, groups: int) -> Array:
    """The patches of channels-last ``x`` as ``[groups, windows, cells of a patch]``, in scratch memory."""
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


def _rows_of_patches(x: Array, window: Window, positions: Shape) -> Array:
    """Patches as ``[batch, *positions but the last, *kernel, last position * channels]``, for long inner loops."""
    view = np.moveaxis(patches(x, window, positions), len(positions), -2)
    return view.reshape(*view.shape[:-2], -1)


def _subscripts(spatial: int) -> tuple[str, str, str]:
    """For ``einsum``: of rows of patches, of a depthwise weight, and of rows of the output."""
    rows, kernel = "ndh"[:spatial], "ijk"[:spatial]
    return f"{rows}{kernel}x", f"{kernel}x", f"{rows}x"


def correlate(x: Array, weight: Array, bias: Array | None, window: Window, groups: int, positions: Shape) -> Array:
    """The product of ``weight``, ``[out, in / groups, *kernel]``, with the window at each of ``positions``."""
    x, out = channels_last(x), np.empty((len(x), *positions, len(weight)), x.dtype)
    depthwise = _is_depthwise(weight, groups)
    factors = np.moveaxis(weight[:, 0], 0, -1).copy() if depthwise else _matrices(weight, groups).mT
    for block, moved, counts in window_blocks(window, out.shape[:-1], _block_size(weight, groups)):
        part = out[block]
        if depthwise:
            rows, formula = _rows_of_patches(x[block[0]], moved, counts), "{},{}->{}".format(*_subscripts(len(counts)))
            np.einsum(formula, rows, np.tile(factors, counts[-1]), out=part.reshape(*part.shape[:-2], -1))
        else:
            np.matmul(_columns(x[block[0]], weight, moved, counts, groups), factors, out=by_group(part, groups))
        add_bias(part, bias)
    return channels_first(out)


def weight_gradient(x: Array, weight: Array, grad: Array, window: Window, groups: int) -> Array:
    """The adjoint of ``correlate`` in its weight."""
    x, grad, total = channels_last(x), channels_last(grad), None
    depthwise = _is_depthwise(weight, groups)
    for block, moved, counts in window_blocks(window, grad.shape[:-1], _block_size(weight, groups)):
        part = grad[block]
        if depthwise:
            rows, formula = _rows_of_patches(x[block[0]], moved, counts), "{0},{2}->{1}"
            part = np.ascontiguousarray(part).reshape(*part.shape[:-2], -1)
            share = np.einsum(formula.format(*_subscripts(len(counts))), rows, part)
            share = share.reshape(-1, counts[-1], groups).sum(1).T
        else:
            share = by_group(part, groups).mT @ _columns(x[block[0]], weight, moved, counts, groups)
        total = share if total is None else np.add(total, share, out=total)
    if total is None:
        return np.zeros_like(weight)
    if _is_planar(weight):
        return total.reshape(weight.shape)
    return channels_first(total.reshape(channels_last(weight).shape))


def spread(grad: Array, weight: Array, bias: Array | None, window: Window, groups: int, sizes: Shape) -> Array:
    """The adjoint of ``correlate`` in its input, which has spatial ``sizes``."""
    depthwise, inner = _is_depthwise(weight, groups), weight.shape[1]
    # With a stride of 1 this is a correlation too, but one that multiplies the weights by padding.
    cheaper = max(window.stride) == 1 and len(weight) <= 2 * inner * groups and weight.size < grad.size
    if cheaper and np.isfinite(weight).all():
        return correlate(grad, _mirrored(weight, groups), bias, _reversed(window), groups, sizes)
    planar, grad = _is_planar(weight) and not depthwise, channels_last(grad)
    matrices = _matrices(weight, groups)
    out = allocate((len(grad), *sizes, inner * groups), grad.dtype, planar)
    out[...] = 0 if bias is None else bias
    for block, moved, counts in window_blocks(window, grad.shape[:-1], _block_size(weight, groups)):
        part, target = grad[block], out[block[0]]
        if depthwise:
            part = np.ascontiguousarray(part)
            for tap, cells, windows in taps(moved, sizes, counts):
                target[:, *cells] += part[:, *windows] * weight[:, 0, *tap].copy()
            continue
        shares = _shares(part, matrices, window.kernel, planar)
        target = target.reshape(*target.shape[:-1], groups, inner)
        for tap, cells, windows in taps(moved, sizes, counts):
            target[:, *cells] += shares[:, *windows, *tap]
    return channels_first(out)


def _shares(grad: Array, matrices: Array, kernel: Shape, planar: bool) -> Array:
    """What each window gives to its cells, as ``[batch, *positions, *kernel, groups, channels in a group]``."""
    (groups, _, width), windows = matrices.shape, grad.shape[:-1]
    rows = by_group(grad, groups)
    if planar:
        shares = np.matmul(matrices.mT, rows.mT, out=scratch((groups, width, rows.shape[1]), grad.dtype))
        shares, split = shares.reshape(groups, -1, *kernel, *windows), 2 + len(kernel)
        return shares.transpose(*range(split, shares.ndim), *range(2, split), 0, 1)
    shares = np.matmul(rows, matrices, out=scratch((groups, rows.shape[1], width), grad.dtype))
    return np.moveaxis(shares.reshape(groups, *windows, *kernel, -1), 0, -2)


def _mirrored(weight: Array, groups: int) -> Array:
    """``weight`` with its kernel flipped, and the input and output channels of each group swapped."""
    swapped = weight.reshape(groups, -1, *weight.shape[1:]).swapaxes(1, 2)
    return np.flip(swapped.reshape(-1, *swapped.shape[2:]), tuple(range(2, weight.ndim)))


def _reversed(window: Window) -> Window:
    padding = [
        (span - 1 - begin, span - 1 - end) for span, (begin, end) in zip(window.span, window.padding, strict=True)
    ]
    return Window(window.kernel, window.stride, tuple(padding), window.dilation)


def _window(op: Conv | ConvBackward) -> Window:
    return Window(op.weight.shape[2:], op.options.stride, op.options.padding, op.options.dilation)


@kernel(Conv)
def conv(op: Conv, x: Array, weight: Array, bias: Array | None) -> Array:
    return correlate(x, weight, bias, _window(op), op.options.groups, op.out.shape[2:])


@kernel(ConvXBackward)
def conv_x_backward(op: ConvXBackward, x: Array, weight: Array, output_grad: Array) -> Array:
    return spread(output_grad, weight, None, _window(op), op.options.groups, x.shape[2:])


@kernel(ConvWeightBackward)
def conv_weight_backward(op: ConvWeightBackward, x: Array, weight: Array, output_grad: Array) -> Array:
    return weight_gradient(x, weight, output_grad, _window(op), op.options.groups)


@kernel(ConvBiasBackward)
def conv_bias_backward(op: ConvBiasBackward, x: Array, bias: Array, output_grad: Array) -> Array:
    return channel_sums(output_grad)
