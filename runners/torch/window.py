"""Padding that PyTorch's convolutions and pools do not take: theirs is the same at both ends of an axis."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional

from ir.options import Pairs


def split_padding(padding: Pairs) -> tuple[list[int], Pairs]:
    """The symmetric part of the padding, and the rest, which is negative where it crops."""
    even = [max(min(pair), 0) for pair in padding]
    return even, tuple((begin - both, end - both) for (begin, end), both in zip(padding, even, strict=True))


def padded(x: Tensor, padding: Sequence[tuple[int, int]], value: float = 0) -> Tensor:
    """``x`` with its last axes padded. A negative amount crops."""
    flat = [amount for pair in reversed(padding) for amount in pair]
    return functional.pad(x, flat, value=value) if any(flat) else x


def cropped(x: Tensor, padding: Sequence[tuple[int, int]]) -> Tensor:
    return padded(x, [(-begin, -end) for begin, end in padding])
