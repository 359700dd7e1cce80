"""Ops that take their indices from a tensor. An index that is negative or too large is an error, and never wraps."""

from typing import Literal

import ir
from ir.ops import check
from router.arrays import int_as_array
from router.emit import emit
from router.tensor import Operand, Tensor, TensorLike


def index_select(x: TensorLike, dim: int, index: TensorLike) -> Tensor:
    """The slices along ``dim`` at a vector of indices."""
    return emit(ir.IndexSelectOpIr, (x, index), dim)[0]


def gather(x: TensorLike, dim: int, index: TensorLike) -> Tensor:
    """Selects elements along ``dim``. For ``dim=0``, ``out[i, j] = x[index[i, j], j]``."""
    return emit(ir.GatherOpIr, (x, index), dim)[0]


def scatter(x: TensorLike, dim: int, index: TensorLike, src: Operand) -> Tensor:
    """``x`` with ``src`` written where ``gather`` would read. Of repeated indices, the last wins."""
    return emit(ir.ScatterOpIr, (x, index, src), dim)[0]


def scatter_add(x: TensorLike, dim: int, index: TensorLike, src: Operand) -> Tensor:
    """``x`` with ``src`` added where ``gather`` would read. Repeated indices add up."""
    return emit(ir.ScatterAddOpIr, (x, index, src), dim)[0]


def scatter_reduce(
    x: TensorLike, dim: int, index: TensorLike, src: Operand, reduce: Literal["sum", "prod", "min", "max"]
) -> Tensor:
    """``x`` with ``src`` combined into it where ``gather`` would read. A sum is ``scatter_add``."""
    if check.choice(ir.ScatterReduceOpIr, "reduce", reduce, ("sum", "prod", "min", "max")) == "sum":
        return scatter_add(x, dim, index, src)
    return emit(ir.ScatterReduceOpIr, (x, index, src), dim, reduce)[0]


def gather_nd(x: TensorLike, indices: TensorLike, batch_dims: int = 0) -> Tensor:
    """The slices at the coordinates in the last axis of ``indices``, as in ``out[i] = x[*indices[i]]``.

    The first ``batch_dims`` axes of both are a batch, and the coordinates index the axes after those.
    """
    return emit(ir.GatherNdOpIr, (x, indices), batch_dims)[0]


def scatter_nd(
    x: TensorLike,
    indices: TensorLike,
    updates: TensorLike,
    reduce: Literal["none", "sum", "prod", "min", "max"] = "none",
) -> Tensor:
    """``x`` with ``updates`` combined into it where ``gather_nd`` would read. With ``"none"``, the last one wins."""
    return emit(ir.ScatterNdOpIr, (x, indices, updates), reduce)[0]


def dynamic_slice(x: TensorLike, dim: int, start: TensorLike, length: int) -> Tensor:
    """``length`` elements along ``dim``, from a ``start`` that is known only at run time."""
    return emit(ir.DynamicSliceOpIr, (x, int_as_array(start)), dim, length)[0]


def dynamic_update_slice(x: TensorLike, update: TensorLike, dim: int, start: TensorLike) -> Tensor:
    """``x`` with ``update`` written along ``dim``, from a ``start`` that is known only at run time."""
    return emit(ir.DynamicUpdateSliceOpIr, (x, update, int_as_array(start)), dim)[0]
