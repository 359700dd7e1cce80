"""The geometry of a sliding window, in any number of dimensions: shape inference for convolutions and pools."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import attrs

from ir.dim import ceil_div, maximum, one_if_positive, surely
from ir.op import OpIr
from ir.ops import check
from ir.options import Pairs
from ir.tensor import Shape, TensorIr


@attrs.frozen
class Window:
    """A kernel's size and the way it moves, with one entry for each spatial axis."""

    kernel: Shape
    stride: Shape
    padding: Pairs
    dilation: Shape

    @classmethod
    def over(cls, op: check.Op, x: TensorIr, kernel: Shape, stride: Any, padding: Any, dilation: Any) -> "Window":
        """Checks the options as users write them, for a window that slides over ``x``."""
        count = len(kernel)
        stride, dilation = per_axis(op, "stride", stride, count), per_axis(op, "dilation", dilation, count)
        window = cls(kernel, stride, (), dilation)
        if isinstance(padding, str) and padding == "same":
            axes = zip(x.shape[2:], stride, window.span, strict=True)
            totals = [maximum((ceil_div(size, step) - 1) * step + span - size, 0) for size, step, span in axes]
            padding = [(total // 2, total - total // 2) for total in totals]
        return cls(kernel, stride, pairs(op, padding, count), dilation)

    @classmethod
    def of_conv(cls, op: Any) -> "Window":
        """The window of any op with a convolution's ``weight`` and ``options``."""
        return cls(op.weight.shape[2:], op.options.stride, op.options.padding, op.options.dilation)

    @property
    def span(self) -> Shape:
        """The length from a window's first tap to its last, on each axis."""
        return tuple([(size - 1) * gap + 1 for size, gap in zip(self.kernel, self.dilation, strict=True)])

    def padding_read(self, sizes: Shape, positions: Shape) -> Pairs:
        """The padding that ``positions`` windows read around an input of ``sizes``, with any ``ceil_mode`` overhang."""
        axes = zip(self.padding, sizes, positions, self.stride, self.span, strict=True)
        return tuple(
            (begin, maximum((n - 1) * step + span - size - begin, 0)) for (begin, _), size, n, step, span in axes
        )

    def positions(self, op: check.Op, x: TensorIr, ceil_mode: bool = False) -> Shape:
        """How many windows fit on each spatial axis of ``x``."""
        counts = []
        for size, span, step, (begin, end) in zip(x.shape[2:], self.span, self.stride, self.padding, strict=True):
            count = (size + begin + end - span + (step - 1) * ceil_mode) // step + 1
            if ceil_mode:  # The last window must start before the padding at the end.
                count -= one_if_positive((count - 1) * step + 1 - size - begin)
            if surely(count < 1) or surely(size < 1):
                raise op.invalid(f"a window of {list(self.span)} does not fit x {x} with padding {list(self.padding)}")
            counts.append(count)
        return check.shape(op, (*x.shape[:2], *counts))[2:]


class Spatial(OpIr):
    """An op over ``[batch, channels, *sizes]``. In a family with several ranks, ``spatial`` counts the sizes."""

    spatial: ClassVar[int]

    def _intermediate_size(self) -> int:
        """Kernels resize one axis at a time, so all may be at their longest at once. Each has a table of taps."""
        shapes = [tensor.shape for tensor in self.inputs + self.outputs if tensor.ndim > 2]
        longest = list(map(max, zip(*shapes, strict=True)))
        return math.prod(longest) + 32 * sum(longest[2:])


def spatial_input(op: check.Op, name: str, tensor: TensorIr, count: int) -> None:
    """``tensor`` is a batch of channels over ``count`` spatial axes."""
    layout = ("length", "height, width", "depth, height, width")[count - 1]
    check.rank(op, name, tensor, count + 2, f"[batch, channels, {layout}]")


def per_axis(op: check.Op, name: str, value: Any, count: int, least: int = 1) -> Shape:
    """An int, or one for each axis, as one for each axis."""
    return tuple([check.size(op, name, item, least) for item in _repeated(op, name, value, count)])


def pairs(op: check.Op, padding: Any, count: int) -> Pairs:
    """Padding in any form but ``"same"``, as ``(begin, end)`` for each axis."""
    if isinstance(padding, str):
        raise op.invalid(f"padding cannot be {padding!r}")
    found = []
    for item in _repeated(op, "padding", padding, count):
        pair = item if isinstance(item, list | tuple) else (item, item)
        if len(pair) != 2:
            raise op.invalid(f"padding {padding!r} holds {item!r}, which is not a (begin, end) pair")
        found.append((check.size(op, "padding", pair[0], 0), check.size(op, "padding", pair[1], 0)))
    return tuple(found)


def _repeated(op: check.Op, name: str, value: Any, count: int) -> Sequence[Any]:
    if not isinstance(value, list | tuple):
        return (value,) * count
    if len(value) != count:
        raise op.invalid(f"{name} {value!r} has {len(value)} entries, but needs one for each of {count} axes")
    return value
