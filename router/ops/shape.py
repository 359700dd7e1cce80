"""Ops that rearrange or convert elements."""

from collections.abc import Sequence
from typing import Literal

import ir
from ir.dtype import DTypeLike
from ir.errors import WrongTypeError
from ir.options import Sizes
from ir.tensor import Number
from router.emit import TensorList, emit
from router.tensor import Tensor, TensorLike


def reshape(x: TensorLike, shape: Sizes) -> Tensor:
    """The same elements under another shape, in which one size may be -1."""
    return emit(ir.ReshapeOpIr, (x,), shape)[0]


def flatten(x: TensorLike, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merges the axes from ``start_dim`` to ``end_dim``, both included."""
    return emit(ir.FlattenOpIr, (x,), start_dim, end_dim)[0]


def squeeze(x: TensorLike, dim: Sizes | None = None) -> Tensor:
    """Removes those of the axes in ``dim``, or of all axes, that have size 1."""
    return emit(ir.SqueezeOpIr, (x,), dim)[0]


def unsqueeze(x: TensorLike, dim: int) -> Tensor:
    """Inserts an axis of size 1."""
    return emit(ir.UnsqueezeOpIr, (x,), dim)[0]


def permute(x: TensorLike, dims: Sizes) -> Tensor:
    """Puts the axes in the order of ``dims``."""
    return emit(ir.PermuteOpIr, (x,), dims)[0]


def transpose(x: TensorLike, dim0: int, dim1: int) -> Tensor:
    """Swaps two axes."""
    return emit(ir.TransposeOpIr, (x,), dim0, dim1)[0]


def expand(x: TensorLike, shape: Sizes) -> Tensor:
    """Broadcasts to ``shape``, in which -1 keeps an axis as it is."""
    return emit(ir.ExpandOpIr, (x,), shape)[0]


def slice(x: TensorLike, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1) -> Tensor:
    """``start:end:step`` along ``dim``, with Python's rules for the bounds and a positive step."""
    return emit(ir.SliceOpIr, (x,), dim, start, end, step)[0]


def concat(tensors: Sequence[TensorLike], dim: int = 0) -> Tensor:
    """Joins tensors along an existing axis."""
    return emit(ir.ConcatOpIr, (_tensor_list("concat", tensors),), dim)[0]


def stack(tensors: Sequence[TensorLike], dim: int = 0) -> Tensor:
    """Joins tensors of one shape along a new axis."""
    return emit(ir.StackOpIr, (_tensor_list("stack", tensors),), dim)[0]


def _tensor_list(name: str, tensors: Sequence[TensorLike]) -> TensorList:
    try:
        items = iter(tensors)
    except TypeError:
        raise WrongTypeError(f"{name} takes a list of tensors, not {tensors!r:.80}") from None
    return TensorList(items)


def split(x: TensorLike, sizes: Sizes, dim: int = 0) -> tuple[Tensor, ...]:
    """Splits along ``dim`` into parts of the listed sizes, or of one size, with a shorter last part if needed."""
    return emit(ir.SplitOpIr, (x,), sizes, dim)


def unfold(x: TensorLike, dim: int, size: int, step: int = 1) -> Tensor:
    """The windows of ``size`` elements along ``dim``, ``step`` apart. A new last axis runs through each window."""
    return emit(ir.UnfoldOpIr, (x,), dim, size, step)[0]


def flip(x: TensorLike, dims: Sizes) -> Tensor:
    """Reverses the axes in ``dims``."""
    return emit(ir.FlipOpIr, (x,), dims)[0]


def pad(
    x: TensorLike,
    padding: Sequence[Sequence[int]],
    mode: Literal["constant", "reflect", "edge"] = "constant",
    value: Number = 0,
) -> Tensor:
    """Pads ``x``. ``padding`` has one ``(begin, end)`` pair for each axis, **in order, unlike PyTorch's**."""
    return emit(ir.PadOpIr, (x,), padding, mode, value)[0]


def cast(x: TensorLike, dtype: DTypeLike) -> Tensor:
    """Converts to ``dtype``. A float becomes an integer by dropping its fraction."""
    return emit(ir.CastOpIr, (x,), dtype)[0]
