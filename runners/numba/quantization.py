"""Products and convolutions of 8-bit integers.

They are the product of ``product.py`` on words, each of which holds a few neighbours along the depth. The factors go in
as they are, and the epilogue corrects for their zero points. In i32, which wraps around, that is exact:

    sum((a - a0) * (b - b0)) == sum(a * b) - a0 * sum(b) - b0 * sum(a - a0)
"""

import math

import numpy as np

import ir
from ir.ops.window import Window
from runners.numba.compiler.integers import LEFT, RIGHT, WORD
from runners.numba.compiler.program import Builder
from runners.numba.compiler.values import Type
from runners.numba.compiler.views import View, cdiv
from runners.numba.conv import by_group, padded_for, windows_of
from runners.numba.elementwise import per_channel
from runners.numba.epilogue import Epilogue, Fuse
from runners.numba.linear import as_groups
from runners.numba.lines import correlate_depthwise, is_depthwise
from runners.numba.loops import channels_last, copied, fill, number, reshaped
from runners.numba.panels import packed
from runners.numba.product import multiply, multiply_packed
from runners.numba.table import lowering


@lowering(ir.IntegerMatmulOpIr, takes_epilogue=True, suits=lambda op, constants: min(op.lhs.ndim, op.rhs.ndim) > 1)
def integer_matmul(
    builder: Builder, op: ir.OpIr, lhs: View, rhs: View, lhs_zero: View | None, rhs_zero: View | None, *, fuse: Fuse
) -> View:
    left, columns = _words(builder, lhs, LEFT), rhs.moved(-1, -2)
    epilogue = Epilogue.into(View.empty(op.outputs[0].shape, WORD))
    if left_zero := _zero(builder, lhs_zero, lhs.dtype, LEFT):
        epilogue = _less(epilogue, left_zero, builder.once(_column_sums, columns, 1)[..., None, :])
    if right_zero := _zero(builder, rhs_zero, rhs.dtype, RIGHT):
        epilogue = _less(epilogue, right_zero, _row_sums(builder, left, 1, left_zero, lhs.shape[-1]))
    epilogue = fuse(epilogue)
    left, columns, grouped, groups = as_groups(left, columns, epilogue)
    multiply_packed(builder, left, builder.once(_panels, columns, groups), grouped, groups)
    return epilogue.out


@lowering(ir.IntegerConvOpIr, takes_epilogue=True)
def integer_conv(
    builder: Builder,
    op: ir.IntegerConvOpIr,
    x: View,
    weight: View,
    x_zero: View | None,
    weight_zero: View | None,
    *,
    fuse: Fuse,
) -> View:
    window, groups, epilogue = Window.of_conv(op), op.options.groups, Epilogue.into(channels_last(op.out.shape, WORD))
    x, weight_zero = x.moved(1, -1), weight_zero and weight_zero.broadcast_to(weight.shape[:1])
    if is_depthwise(weight, groups):
        epilogue, factors = fuse(epilogue), builder.once(_centred, weight[:, 0].moved(0, -1), weight_zero)
        correlate_depthwise(builder, _centred(builder, x, x_zero), factors, window, epilogue.viewed(View.moved, 1, -1))
        return epilogue.out
    filters, rank, positions = weight.moved(1, -1), x.ndim, op.out.shape[2:]
    words = _words(builder, padded_for(builder, x, window, positions, zero=x_zero).split(-1, groups), LEFT)
    left = windows_of(words, window, positions).moved(rank - 1, 0).moved(rank, -1)
    if left_zero := _zero(builder, x_zero, x.dtype, LEFT):
        epilogue = _less(epilogue, left_zero, per_channel(builder.once(_column_sums, filters, rank - 1), rank))
    if right_zero := _zero(builder, weight_zero, weight.dtype, RIGHT):
        sums = _row_sums(builder, left, rank - 1, left_zero, math.prod(weight.shape[1:])).moved(0, -2)
        sums = sums.broadcast_to((*sums.shape[:-1], weight.shape[0] // groups))
        for_channels = reshaped(builder, sums, (*sums.shape[:-2], weight.shape[0])).moved(-1, 1)
        epilogue = _less(epilogue, per_channel(right_zero.at_least(1), rank), for_channels)
    epilogue, panels = fuse(epilogue), builder.once(_panels, filters.split(0, groups), 1)
    multiply_packed(builder, left, panels, epilogue.viewed(View.moved, 1, -1).viewed(by_group, groups), 1)
    return epilogue.out


def _less(epilogue: Epilogue, lhs: View, rhs: View) -> Epilogue:
    """With a product taken off its result."""
    return epilogue.then("mul", lhs, rhs).then("sub", epilogue.latest, epilogue.latest + 1)


def _shift(given: Type, wanted: Type) -> int:
    """What is added to a factor, and to its zero point, to bring it into the range of the dtype that the code wants."""
    return 0 if wanted.itemsize > 1 else int(np.iinfo(wanted).min - np.iinfo(given).min)


def _zero(builder: Builder, zero: View | None, given: Type, wanted: Type) -> View | None:
    """A zero point in i32, for a factor in words."""
    shift = _shift(given, wanted)
    if zero is None:
        return number(shift, WORD) if shift else None
    return builder.once(_centred, zero, None, shift)


def _centred(builder: Builder, x: View, zero: View | None, shift: int = 0) -> View:
    """``x - zero + shift`` in i32, in row-major order."""
    epilogue = Epilogue.into(View.empty(x.shape, WORD)).and_then("cast i32").plus(number(shift, WORD))
    if zero:
        epilogue = epilogue.then("cast i32", zero).then("sub", epilogue.latest, epilogue.latest + 1)
    fill(builder, x, epilogue)
    return epilogue.out


def _words(builder: Builder, x: View, dtype: Type) -> View:
    """``x``, shifted into ``dtype``, with its last axis in words. Zeros fill the last word."""
    each, depth = WORD.itemsize // dtype.itemsize, x.shape[-1]
    if x.dtype != dtype or x.strides[-1] != 1 or any(number % each for number in (depth, x.offset, *x.strides[:-1])):
        copy = View.empty((*x.shape[:-1], cdiv(depth, each) * each), dtype)
        epilogue = Epilogue.into(copy[..., :depth]).and_then("cast i32").plus(number(_shift(x.dtype, dtype), WORD))
        fill(builder, x, epilogue)
        copied(builder, number(0, dtype), copy[..., depth:])
        x = copy
    strides = (*[stride // each for stride in x.strides[:-1]], 1)
    return View(x.buffer, WORD, (*x.shape[:-1], x.shape[-1] // each), strides, x.offset // each)


def _panels(builder: Builder, columns: View, group_axes: int) -> View:
    """For a right factor that is given as ``[*groups, columns, *depth]``."""
    return packed(builder, _words(builder, columns, RIGHT).moved(group_axes, -1), group_axes)


def _row_sums(builder: Builder, left: View, depth_axes: int, zero: View | None, depth: int) -> View:
    """``sum(a - a0)`` for each row of a left factor in words, as a column: its product with ones."""
    epilogue = Epilogue.into(View.empty((*left.shape[:-depth_axes], 1), WORD))
    ones = _ones(*left.shape[-depth_axes:], 1)
    multiply(builder, left, ones, _less(epilogue, zero, number(depth, WORD)) if zero else epilogue)
    return epilogue.out


def _column_sums(builder: Builder, columns: View, depth_axes: int) -> View:
    """``sum(b)`` for each of ``[*groups, columns, *depth]``."""
    words, out = _words(builder, columns, RIGHT), View.empty(columns.shape[:-depth_axes], WORD)
    ones, groups = _ones(*out.shape[:-1], 1, *words.shape[-depth_axes:]), out.ndim - 1
    multiply(builder, ones, words.moved(groups, -1), Epilogue.into(out[..., None, :]), groups)
    return out


def _ones(*shape: int) -> View:
    return View.of(np.ones(WORD.itemsize // LEFT.itemsize, LEFT).view(WORD).reshape(())).broadcast_to(shape)
