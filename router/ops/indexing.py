"""Ops that take their indices from a tensor. An index that is negative or too large is an error, and never wraps."""

import ir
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


def dynamic_slice(x: TensorLike, dim: int, start: TensorLike, length: int) -> Tensor:
    """``length`` elements along ``dim``, from a ``start`` that is known only at run time."""
    return emit(ir.DynamicSliceOpIr, (x, int_as_array(start)), dim, length)[0]


def dynamic_update_slice(x: TensorLike, update: TensorLike, dim: int, start: TensorLike) -> Tensor:
    """``x`` with ``update`` written along ``dim``, from a ``start`` that is known only at run time."""
    return emit(ir.DynamicUpdateSliceOpIr, (x, update, int_as_array(start)), dim)[0]
