"""Ops that take their indices from a tensor. ONNX counts a negative index from the end, where our ops refuse it."""

from collections.abc import Sequence
from typing import Any

from ir import DType
from ir.dim import dims_in
from router import ops
from router.importers.movement import scatter_by, subscript, take, wrap_negative
from router.importers.onnx.dequantized import selected_first
from router.importers.onnx.table import Node, along, axis_of, integer, needs_numbers, recorder, rule, static
from router.importers.rules import Refusal
from router.shorthands import cast, expand, permute
from router.tensor import Tensor

_REDUCTIONS = {"none": "none", "add": "sum", "mul": "prod", "min": "min", "max": "max"}


def _wrapped(indices: Tensor, size: Any) -> Tensor:
    if recorder().knows(indices) and (static(indices, "indices") >= 0).all():
        return indices
    return wrap_negative(indices, size)


def _coordinates(indices: Tensor, sizes: Sequence[int]) -> Tensor:
    """``indices``, whose last axis indexes the first of the axes of ``sizes``, with none counted from the end."""
    count = indices.shape[-1] if indices.shape else 0
    if names := dims_in(count):
        raise needs_numbers("its number of coordinates", names)
    if not 0 < count <= len(sizes):  # The op says what is wrong.
        return indices
    return _wrapped(cast(indices, DType.I64), recorder().from_sizes(sizes[:count]))


def _reduce(reduction: str) -> Any:
    if reduction not in _REDUCTIONS:
        raise Refusal(f"the reduction {reduction!r} is not supported")
    return _REDUCTIONS[reduction]


@rule("Gather")
def gather(node: Node, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = axis_of(axis, x.ndim)
    if not indices.shape and recorder().follows(indices):
        return subscript(x, axis, integer(indices, "index"))
    indices = _wrapped(indices, x.shape[axis])
    if (rows := selected_first(x, axis, lambda part: take(part, axis, indices))) is not None:
        return rows
    if axis == 0 and x.ndim == 2 and x.dtype.is_float:
        return ops.embedding(x, indices)
    return take(x, axis, indices)


@rule("GatherElements")
def gather_elements(node: Node, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return ops.gather(x, axis, _wrapped(indices, x.shape[axis]))


@rule("GatherND")
def gather_nd(node: Node, x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    return ops.gather_nd(x, _coordinates(indices, x.shape[batch_dims:]), batch_dims)


@rule("ScatterElements")
def scatter_elements(
    node: Node, x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    return scatter_by(_reduce(reduction))(x, axis, _wrapped(indices, x.shape[axis]), updates)


@rule("ScatterND")
def scatter_nd(node: Node, x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    return ops.scatter_nd(x, _coordinates(indices, x.shape), updates, _reduce(reduction))


@rule("ReverseSequence")
def reverse_sequence(node: Node, x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    batch_axis, time_axis = axis_of(batch_axis, x.ndim), axis_of(time_axis, x.ndim)
    steps, ends = along(recorder().arange(x.shape[time_axis]), time_axis, x.ndim), along(lengths, batch_axis, x.ndim)
    return ops.gather(x, time_axis, expand(ops.where(steps < ends, ends - 1 - steps, steps), x.shape))


@rule("TensorScatter")
def tensor_scatter(
    node: Node, cache: Tensor, update: Tensor, starts: Tensor | None = None, *, axis: int = -2, mode: str = "linear"
) -> Tensor:
    axis = axis_of(axis, cache.ndim)
    positions = along(recorder().arange(update.shape[axis]), axis, cache.ndim)
    positions = positions if starts is None else positions + along(starts, 0, cache.ndim)
    positions = positions % cache.shape[axis] if mode == "circular" else positions
    return ops.scatter(cache, axis, expand(positions, update.shape), update)


@rule("OneHot")
def one_hot(node: Node, indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    """An index out of range sets nothing. It is given one more class, which is then dropped."""
    count, axis = integer(depth, "depth"), axis_of(axis, indices.ndim + 1)
    positions = wrap_negative(cast(indices, DType.I64), count)
    hot = ops.one_hot(ops.where((positions < 0) | (positions > count), count, positions), count + 1)[..., :count]
    order = [*range(axis), indices.ndim, *range(axis, indices.ndim)]
    return ops.where(permute(hot, order) == 1, values[1], values[0])
