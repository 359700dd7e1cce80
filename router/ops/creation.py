"""Tensors in the shape of another. To create one from a shape, see ``Client.zeros``, ``ones`` and ``full``."""

import ir
from ir.dtype import DTypeLike
from ir.tensor import Number
from router.emit import emit
from router.tensor import Tensor, TensorLike


def zeros_like(x: TensorLike, dtype: DTypeLike | None = None) -> Tensor:
    """Zeros with the shape of ``x``, and by default its dtype."""
    return emit(ir.ZerosLikeOpIr, (x,), dtype)[0]


def ones_like(x: TensorLike, dtype: DTypeLike | None = None) -> Tensor:
    """Ones with the shape of ``x``, and by default its dtype."""
    return emit(ir.OnesLikeOpIr, (x,), dtype)[0]


def full_like(x: TensorLike, fill_value: Number, dtype: DTypeLike | None = None) -> Tensor:
    """A tensor with the shape of ``x``, and by default its dtype, with ``fill_value`` in every element."""
    return emit(ir.FullLikeOpIr, (x,), fill_value, dtype)[0]
