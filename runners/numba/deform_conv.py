"""Deformable convolution: patches are sampled by bilinear interpolation, a block of windows at a time."""

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from ir.ops.deform_conv import DeformConv2dBackwardOpIr, DeformConv2dOpIr
from runners.numba.compiler.emitters import Emitter
from runners.numba.compiler.flow import span, vectors, when
from runners.numba.compiler.machine import TARGET
from runners.numba.compiler.maths import F64, max_of, min_of, multiply_add, reduce_lanes
from runners.numba.compiler.memory import MemRef
from runners.numba.compiler.program import Builder
from runners.numba.compiler.values import INDEX, Value, Variable, constant, intrinsic
from runners.numba.compiler.views import View
from runners.numba.conv import by_group
from runners.numba.epilogue import Epilogue
from runners.numba.loops import channels_last, copied, fill, number, unit_stride
from runners.numba.panels import packed
from runners.numba.product import multiply, multiply_packed
from runners.numba.reduction import conv_bias_backward
from runners.numba.table import lowering
from runners.sums import is_long_sum

_Op: TypeAlias = DeformConv2dOpIr | DeformConv2dBackwardOpIr
_Inputs: TypeAlias = tuple[MemRef, MemRef, MemRef | None, MemRef]

_BLOCK_BYTES = 4 << 20
_MAX_SHIFT = 2.0**63


class _Sampling:
    """An op's arrays by offset group, and what its kernels need to know of its windows."""

    def __init__(self, builder: Builder, op: _Op, x: View, offset: View, mask: View | None) -> None:
        self.op, self.taps, options = op, op.weight.shape[2:], op.options
        self.x, self.offset, self.mask = self.image(unit_stride(builder, x, 1)), *self.samples(offset, mask)
        self.zeros = View.of(np.zeros(x.shape[1] + 1, x.dtype))
        self.geometry = [[options.stride[axis], options.padding[axis][0], options.dilation[axis]] for axis in (0, 1)]
        batch, _, height, width = offset.shape
        fitting = max(1, _BLOCK_BYTES // (width * x.shape[1] * self.taps[0] * self.taps[1] * x.dtype.itemsize))
        images, rows = min(batch, max(1, fitting // height)), min(height, fitting)
        self.patches = View.empty((images, rows, width, *self.taps, x.shape[1]), x.dtype)
        self._builder, self._sizes = builder, (batch, height)

    def image(self, x: View) -> View:
        """As ``[batch, offset groups, height, width, channels in a group]``."""
        return x.split(1, self.op.options.offset_groups).moved(2, -1)

    def samples(self, offset: View, mask: View | None) -> tuple[View, View | None]:
        """Each as ``[batch, offset groups, *positions, *kernel, numbers for a sample]``."""

        def arranged(view: View) -> View:
            view = view.split(1, self.op.options.offset_groups).split(2, self.taps[0]).split(3, self.taps[1])
            return view.transpose(0, 1, 5, 6, 2, 3, 4)

        return arranged(offset), mask and arranged(mask)

    def blocks(self) -> Iterator[tuple[slice, slice, View]]:
        """Some images and rows of windows, and their patches, which are valid until the next block."""
        (images, rows), (batch, height) = self.patches.shape[:2], self._sizes
        for image in range(0, batch, images):
            for row in range(0, height, rows):
                patches = self.patches[: batch - image, : height - row]
                self.launch(_gather, 3, image, row, patches)
                yield slice(image, image + images), slice(row, row + rows), patches

    def launch(self, emitter: Emitter, axes: int, image: int, row: int, patches: View, *rest: object) -> None:
        """Adds a job on the block that starts at ``image`` and ``row``. Its grid is the patches' first ``axes``."""
        patches = patches.split(-1, self.op.options.offset_groups).moved(-2, 1)
        inputs = [self.x[image:], self.offset[image:], self.mask and self.mask[image:], self.zeros]
        width = TARGET.lanes(self.x.dtype)
        self._builder.launch(emitter, patches.shape[:axes], inputs, self.geometry, row, patches, *rest, width=width)

    def by_weight_group(self, view: View) -> View:
        return by_group(view, self.op.options.weight_groups)

    def matrices(self, weight: View) -> View:
        """As ``[weight groups, *kernel, inputs in a group, outputs in a group]``."""
        return weight.split(0, self.op.options.weight_groups).transpose(0, 3, 4, 2, 1)


@lowering(DeformConv2dOpIr)
def deform_conv2d(
    builder: Builder, op: DeformConv2dOpIr, x: View, offset: View, weight: View, mask: View | None, bias: View | None
) -> View:
    sampling, out = _Sampling(builder, op, x, offset, mask), channels_last(op.out.shape, x.dtype)
    panels = builder.once(packed, sampling.matrices(weight), 1)
    for images, rows, patches in sampling.blocks():
        epilogue = Epilogue.into(out.moved(1, -1)[images, rows]).plus(bias).viewed(sampling.by_weight_group)
        multiply_packed(builder, sampling.by_weight_group(patches), panels, epilogue, 1)
    return out


@lowering(DeformConv2dBackwardOpIr)
def deform_conv2d_backward(
    builder: Builder,
    op: DeformConv2dBackwardOpIr,
    x: View,
    offset: View,
    weight: View,
    mask: View | None,
    bias: View | None,
    output_grad: View,
) -> tuple[View | None, ...]:
    sampling = _Sampling(builder, op, x, offset, mask)
    x_grad = channels_last(x.shape, F64 if is_long_sum(op) else x.dtype)
    offset_grad, mask_grad = View.empty(offset.shape, x.dtype), mask and View.empty(mask.shape, x.dtype)
    weight_grad = View.empty(weight.shape, x.dtype, (2, 3, 1, 0))
    for grad in (x_grad, weight_grad):
        fill(builder, number(0, grad.dtype), Epilogue.into(grad))
    panels = builder.once(packed, sampling.matrices(weight).moved(-1, 3), 3)
    grads, matrices_grad = unit_stride(builder, output_grad, 1).moved(1, -1), sampling.matrices(weight_grad)
    accumulate = Epilogue.into(matrices_grad).plus(matrices_grad)
    for images, rows, patches in sampling.blocks():
        grad, columns = sampling.by_weight_group(grads[images, rows]), sampling.by_weight_group(patches)
        multiply(builder, columns.transpose(0, 4, 5, 6, 1, 2, 3), grad, accumulate, 1)
        # From here on, the patches' memory holds their gradient.
        by_tap = columns.transpose(0, 4, 5, 1, 2, 3, 6)
        repeated = grad[:, None, None].broadcast_to(by_tap.shape[:3] + grad.shape[1:])
        multiply_packed(builder, repeated, panels, Epilogue.into(by_tap), 3)
        results = [
            view and view[images] for view in (sampling.image(x_grad), *sampling.samples(offset_grad, mask_grad))
        ]
        sampling.launch(_scatter, 2, images.start, rows.start, patches, results)
    if x_grad.dtype != x.dtype:
        x_grad = copied(builder, x_grad, channels_last(x.shape, x.dtype))
    return x_grad, offset_grad, weight_grad, mask_grad, bias and conv_bias_backward(builder, op, x, bias, output_grad)


class _Corner(NamedTuple):
    """One of the four elements around a sample, with its weight and that weight's slope along each axis."""

    element: tuple[Value, Value]
    outside: Value
    weight: Value
    slopes: tuple[Value, Value]


def _samples(
    x: MemRef, offset: MemRef, geometry: list[list[Value]], row: Value
) -> Iterator[tuple[list[Value], list[_Corner]]]:
    """Loops over the samples of a row of windows, and gives each one's column and tap, and its corners."""
    for column in span(0, offset.shape[1]):
        for tap_y in span(0, offset.shape[2]):
            for tap_x in span(0, offset.shape[3]):
                sample = [column, tap_y, tap_x]
                axes = zip((row, column), (tap_y, tap_x), geometry, strict=True)
                starts = [window * step - begin + tap * gap for window, tap, (step, begin, gap) in axes]
                ys, xs = (_neighbours(offset[row, *sample, axis], starts[axis], x.shape[axis]) for axis in (0, 1))
                corners = [
                    _Corner((y, x_), beyond | beside, down * along, (along * rise, down * run))
                    for (y, beyond, down), rise in zip(ys, (-1, 1), strict=True)
                    for (x_, beside, along), run in zip(xs, (-1, 1), strict=True)
                ]
                yield sample, corners


def _neighbours(shift: Value, start: Value, size: Value | int) -> list[tuple[Value, Value, Value]]:
    """On one axis, the two elements around a sample: each one's index, whether it is outside, and its weight."""
    shift = min_of(_MAX_SHIFT, max_of(-_MAX_SHIFT, shift))
    whole = intrinsic("floor", shift)
    # A NaN gives an index outside the image, and stays a NaN in the weights.
    low = min_of(max_of(start.to(F64) + whole.to(F64), -2), _MAX_SHIFT / 2).to(INDEX)
    weights = (1 - (shift - whole), shift - whole)
    return [(at, (at < 0) | (at >= size), weight) for at, weight in zip((low, low + 1), weights, strict=True)]


def _gather(
    task: list[Value], inputs: _Inputs, geometry: list[list[Value]], top: Value, patches: MemRef, *, width: int
) -> None:
    x, offset, mask, zeros = inputs
    x, row = x.part(*task[:2]), top + task[2]
    for sample, corners in _samples(x, offset.part(*task[:2]), geometry, row):
        factor = 1 if mask is None else mask[*task[:2], row, *sample, 0]
        terms = [(x.part(*corner.element).unless(corner.outside, zeros), corner.weight * factor) for corner in corners]
        for lanes in vectors(0, x.shape[-1], width):
            blend = constant(0, x.dtype)
            for line, weight in terms:
                blend = multiply_add(line[lanes], weight, blend)
            patches[*task, *sample, lanes] = blend


def _scatter(
    task: list[Value],
    inputs: _Inputs,
    geometry: list[list[Value]],
    top: Value,
    patches_grad: MemRef,
    results: list[MemRef],
    *,
    width: int,
) -> None:
    """A task has an image's offset group to itself, so no two add to the same element."""
    x, offset, mask, zeros = inputs
    x, (x_grad, offset_grad, mask_grad) = x.part(*task), [ref and ref.part(*task) for ref in results]
    for index in span(0, patches_grad.shape[2]):
        row = top + index
        for sample, corners in _samples(x, offset.part(*task), geometry, row):
            factor = 1 if mask is None else mask[*task, row, *sample, 0]
            grad, dots = patches_grad.part(*task, index, *sample), []
            for corner in corners:
                dot = Variable(constant(0, x.dtype, width))
                line = x.part(*corner.element).unless(corner.outside, zeros)
                for lanes in vectors(0, x.shape[-1], width):
                    dot += lanes.masked(grad[lanes] * line[lanes], 0)
                dots.append(reduce_lanes("fadd", dot))
                with when(~corner.outside):
                    for lanes in vectors(0, x.shape[-1], width):
                        x_grad[*corner.element, lanes] += (grad[lanes] * (corner.weight * factor)).to(x_grad.dtype)
            if mask is not None:
                mask_grad[row, *sample, 0] = sum(dot * corner.weight for dot, corner in zip(dots, corners, strict=True))
            for axis in (0, 1):
                slope = sum(dot * corner.slopes[axis] for dot, corner in zip(dots, corners, strict=True))
                offset_grad[row, *sample, axis] = slope * factor
