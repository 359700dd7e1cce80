"""Max, average and adaptive pools, and their gradients."""

import math
from typing import Annotated, Any, Self

import attrs

from ir.dim import Dim, surely
from ir.dtype import DType, DTypeLike
from ir.ops import check
from ir.ops.window import Spatial, Window, per_axis, spatial_input
from ir.options import AvgPoolOptions, MaxPoolOptions, Sizes
from ir.schema import Default, Output
from ir.tensor import NewHandle, Shape, TensorIr


def window_of(options: MaxPoolOptions | AvgPoolOptions) -> Window:
    """The window of options in their long form."""
    dilation = options.dilation if isinstance(options, MaxPoolOptions) else (1,) * len(options.stride)
    return Window(options.kernel_size, options.stride, options.padding, dilation)


def _window(op: check.Op, spatial: int, x: TensorIr, given: MaxPoolOptions | AvgPoolOptions) -> tuple[Window, Shape]:
    check.dtypes(op, check.FLOATS, x=x)
    spatial_input(op, "x", x, spatial)
    kernel = per_axis(op, "kernel_size", given.kernel_size, spatial)
    stride = kernel if given.stride is None else given.stride
    window = Window.over(op, x, kernel, stride, given.padding, getattr(given, "dilation", 1))
    positions = window.positions(op, x, check.flag(op, "ceil_mode", given.ceil_mode))
    for axis, count in enumerate(positions):
        if not _always_reads_input(window, axis, x.shape[2 + axis], count):
            raise op.invalid(
                f"kernel_size {list(kernel)}, dilation {list(window.dilation)} and padding {list(window.padding)} "
                f"leave a window with no element of x {x}"
            )
    return window, x.shape[:2] + positions


def _always_reads_input(window: Window, axis: int, size: int, count: int) -> bool:
    """Whether each of ``count`` windows has a tap on one of ``size`` elements, or with named sizes may have."""
    step, gap, begin = window.stride[axis], window.dilation[axis], window.padding[axis][0]
    if Dim in map(type, (size, count, step, gap, begin, window.span[axis])):
        return True
    if begin >= window.span[axis] or (count - 1) * step - begin >= size:
        return False
    # Taps that lie further apart than the input is long can straddle it. A window that starts in the padding first
    # lands at its start modulo the gap, so count the starts for which that is past the input, without visiting each.
    early, first = min(count, -(-begin // step)), -begin % gap
    return gap <= size or _floor_sum(early, gap, step, first + gap - size) == _floor_sum(early, gap, step, first)


def _floor_sum(count: int, divisor: int, step: int, first: int) -> int:
    """``sum((first + step * i) // divisor for i in range(count))``, in logarithmic time."""
    total = 0
    while count:
        total += count * (count - 1) // 2 * (step // divisor) + count * (first // divisor)
        step, first = step % divisor, first % divisor
        count, first = divmod(step * count + first, divisor)
        divisor, step = step, divisor
    return total


def _infer_max(op: check.Op, spatial: int, x: TensorIr, given: MaxPoolOptions) -> tuple[MaxPoolOptions, Shape]:
    window, shape = _window(op, spatial, x, check.instance(op, given, MaxPoolOptions))
    return MaxPoolOptions(window.kernel, window.stride, window.padding, window.dilation, bool(given.ceil_mode)), shape


def _infer_avg(op: check.Op, spatial: int, x: TensorIr, given: AvgPoolOptions) -> tuple[AvgPoolOptions, Shape]:
    window, shape = _window(op, spatial, x, check.instance(op, given, AvgPoolOptions))
    counts_padding = check.flag(op, "count_include_pad", given.count_include_pad)
    return AvgPoolOptions(window.kernel, window.stride, window.padding, counts_padding, bool(given.ceil_mode)), shape


def resized(op: check.Op, spatial: int, x: TensorIr, output_size: Sizes) -> Shape:
    """The shape of ``x`` with other spatial sizes."""
    check.dtypes(op, check.FLOATS, x=x)
    spatial_input(op, "x", x, spatial)
    if any(surely(size == 0) for size in x.shape[2:]):
        raise op.invalid(f"x {x} has an empty spatial axis")
    return check.shape(op, x.shape[:2] + per_axis(op, "output_size", output_size, spatial))


class SlidingPool(Spatial):
    """A pool that reads a window of ``options.kernel_size`` for each element of ``out``."""

    @property
    def flops(self: Any) -> int:
        count: int = self.out.size * math.prod(self.options.kernel_size)
        return count


@attrs.frozen
class MaxPool(SlidingPool):
    """The largest element of each window. Padding is ignored, and NaN propagates."""

    x: TensorIr
    options: MaxPoolOptions
    out: Output

    @classmethod
    def create(cls, x: TensorIr, options: MaxPoolOptions, new: NewHandle) -> Self:
        options, shape = _infer_max(cls, cls.spatial, x, options)
        return cls(x, options, TensorIr(new(), shape, x.dtype))


@attrs.frozen
class MaxPoolWithIndices(SlidingPool):
    """A max pool that also returns each maximum's flat index in the unpadded plane. A tie goes to the first."""

    x: TensorIr
    options: MaxPoolOptions
    indices_dtype: Annotated[DType, Default(DType.I64)]
    out: Output
    indices: Output

    @classmethod
    def create(cls, x: TensorIr, options: MaxPoolOptions, indices_dtype: DTypeLike, new: NewHandle) -> Self:
        options, shape = _infer_max(cls, cls.spatial, x, options)
        dtype = check.dtype(cls, "indices_dtype", indices_dtype, check.INTEGERS)
        check.scalar(cls, "the largest index", math.prod(x.shape[2:]) - 1, dtype)
        return cls(x, options, dtype, TensorIr(new(), shape, x.dtype), TensorIr(new(), shape, dtype))


@attrs.frozen
class MaxPoolWithIndicesBackward(Spatial):
    """A max pool's gradient: adds each element of ``output_grad`` at its index."""

    x: TensorIr
    output_grad: TensorIr
    indices: TensorIr
    options: MaxPoolOptions
    out: Output

    @classmethod
    def create(
        cls, x: TensorIr, output_grad: TensorIr, indices: TensorIr, options: MaxPoolOptions, new: NewHandle
    ) -> Self:
        options, shape = _infer_max(cls, cls.spatial, x, options)
        check.exactly(cls, "output_grad", output_grad, x.dtype, shape)
        check.exactly(cls, "indices", indices, check.dtypes(cls, check.INTEGERS, indices=indices), shape)
        return cls(x, output_grad, indices, options, check.like(x, new))


@attrs.frozen
class AvgPool(SlidingPool):
    """The mean of each window. The overhang of ``ceil_mode`` never counts in the divisor."""

    x: TensorIr
    options: AvgPoolOptions
    out: Output

    @classmethod
    def create(cls, x: TensorIr, options: AvgPoolOptions, new: NewHandle) -> Self:
        options, shape = _infer_avg(cls, cls.spatial, x, options)
        return cls(x, options, TensorIr(new(), shape, x.dtype))


@attrs.frozen
class AvgPoolBackward(Spatial):
    """An average pool's gradient."""

    x: TensorIr
    output_grad: TensorIr
    options: AvgPoolOptions
    out: Output

    @classmethod
    def create(cls, x: TensorIr, output_grad: TensorIr, options: AvgPoolOptions, new: NewHandle) -> Self:
        options, shape = _infer_avg(cls, cls.spatial, x, options)
        check.exactly(cls, "output_grad", output_grad, x.dtype, shape)
        return cls(x, output_grad, options, check.like(x, new))

    @property
    def flops(self) -> int:
        return self.output_grad.size * math.prod(self.options.kernel_size)


@attrs.frozen
class AdaptiveAvgPool(Spatial):
    """Means over windows that cover the input: window ``i`` is ``[floor(i * in / out), ceil((i + 1) * in / out))``."""

    x: TensorIr
    output_size: Shape
    out: Output

    @classmethod
    def create(cls, x: TensorIr, output_size: Sizes, new: NewHandle) -> Self:
        shape = resized(cls, cls.spatial, x, output_size)
        return cls(x, shape[2:], TensorIr(new(), shape, x.dtype))


@attrs.frozen
class AdaptiveAvgPoolBackward(Spatial):
    """An adaptive average pool's gradient."""

    x: TensorIr
    output_grad: TensorIr
    out: Output

    @classmethod
    def create(cls, x: TensorIr, output_grad: TensorIr, new: NewHandle) -> Self:
        check.dtypes(cls, check.FLOATS, x=x, output_grad=output_grad)
        spatial_input(cls, "output_grad", output_grad, cls.spatial)
        check.exactly(cls, "output_grad", output_grad, x.dtype, resized(cls, cls.spatial, x, output_grad.shape[2:]))
        return cls(x, output_grad, check.like(x, new))


class MaxPool1dOpIr(MaxPool):
    spatial = 1


class MaxPool2dOpIr(MaxPool):
    spatial = 2


class MaxPool1dWithIndicesOpIr(MaxPoolWithIndices):
    spatial = 1


class MaxPool2dWithIndicesOpIr(MaxPoolWithIndices):
    spatial = 2


class MaxPool1dWithIndicesBackwardOpIr(MaxPoolWithIndicesBackward):
    spatial = 1


class MaxPool2dWithIndicesBackwardOpIr(MaxPoolWithIndicesBackward):
    spatial = 2


class AvgPool1dOpIr(AvgPool):
    spatial = 1


class AvgPool2dOpIr(AvgPool):
    spatial = 2


class AvgPool1dBackwardOpIr(AvgPoolBackward):
    spatial = 1


class AvgPool2dBackwardOpIr(AvgPoolBackward):
    spatial = 2


class AdaptiveAvgPool1dOpIr(AdaptiveAvgPool):
    spatial = 1


class AdaptiveAvgPool2dOpIr(AdaptiveAvgPool):
    spatial = 2


class AdaptiveAvgPool3dOpIr(AdaptiveAvgPool):
    spatial = 3


class AdaptiveAvgPool1dBackwardOpIr(AdaptiveAvgPoolBackward):
    spatial = 1


class AdaptiveAvgPool2dBackwardOpIr(AdaptiveAvgPoolBackward):
    spatial = 2


class AdaptiveAvgPool3dBackwardOpIr(AdaptiveAvgPoolBackward):
    spatial = 3
