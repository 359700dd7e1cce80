"""Options that several ops share.

They take the short forms that users write. An op's ``create`` checks them and stores the long form, with one entry for
each spatial axis and padding as ``(begin, end)`` pairs.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import attrs

Sizes: TypeAlias = int | Sequence[int]
Padding: TypeAlias = int | Literal["same"] | Sequence[int | Sequence[int]]
Pairs: TypeAlias = tuple[tuple[int, int], ...]

if TYPE_CHECKING:  # Readers of an op see the long form; the short one is accepted on the way in.

    def _sizes(value: Sizes | None) -> tuple[int, ...]: ...
    def _pairs(value: Padding) -> Pairs: ...
else:

    def _sizes(value: Any) -> Any:
        return tuple(map(_sizes, value)) if isinstance(value, list | tuple) else value

    _pairs = _sizes


@attrs.frozen
class ConvOptions:
    """How a convolution's window moves, and how its channels are grouped."""

    stride: tuple[int, ...] = attrs.field(default=1, converter=_sizes)
    padding: Pairs = attrs.field(default=0, converter=_pairs)
    dilation: tuple[int, ...] = attrs.field(default=1, converter=_sizes)
    groups: int = 1


@attrs.frozen
class ConvTransposeOptions:
    """As ``ConvOptions``, but ``padding`` crops the output, and ``padding_out`` lengthens its end."""

    stride: tuple[int, ...] = attrs.field(default=1, converter=_sizes)
    padding: Pairs = attrs.field(default=0, converter=_pairs)
    padding_out: tuple[int, ...] = attrs.field(default=0, converter=_sizes)
    dilation: tuple[int, ...] = attrs.field(default=1, converter=_sizes)
    groups: int = 1


@attrs.frozen
class DeformConvOptions:
    """As ``ConvOptions``, with separate groups of channels for the weights and for the offsets."""

    stride: tuple[int, ...] = attrs.field(default=1, converter=_sizes)
    padding: Pairs = attrs.field(default=0, converter=_pairs)
    dilation: tuple[int, ...] = attrs.field(default=1, converter=_sizes)
    weight_groups: int = 1
    offset_groups: int = 1


@attrs.frozen
class MaxPoolOptions:
    """A max pool's window. A ``stride`` of None is the kernel's size."""

    kernel_size: tuple[int, ...] = attrs.field(converter=_sizes)
    stride: tuple[int, ...] = attrs.field(default=None, converter=_sizes)
    padding: Pairs = attrs.field(default=0, converter=_pairs)
    dilation: tuple[int, ...] = attrs.field(default=1, converter=_sizes)
    ceil_mode: bool = False


@attrs.frozen
class AvgPoolOptions:
    """An average pool's window, and whether padding counts in its divisor."""

    kernel_size: tuple[int, ...] = attrs.field(converter=_sizes)
    stride: tuple[int, ...] = attrs.field(default=None, converter=_sizes)
    padding: Pairs = attrs.field(default=0, converter=_pairs)
    count_include_pad: bool = True
    ceil_mode: bool = False


@attrs.frozen
class InterpolateOptions:
    """How an image is resampled."""

    mode: str = "nearest"
    align_corners: bool = False


@attrs.frozen
class AttentionModuleOptions:
    """How attention scores are computed. A ``scale`` of None is ``1 / sqrt(dim)``."""

    scale: float | None = None
    softcap: float | None = None
    is_causal: bool = False
