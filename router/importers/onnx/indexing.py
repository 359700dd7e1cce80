"""Ops that take their indices from a tensor. ONNX counts a negative index from the end, where our ops refuse it."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from ir import DType
from router import ops
from router.importers.movement import subscript, take, wrap_negative
from router.importers.onnx.table import Node, along, axis_of, integer, recorder, rule, static
from router.importers.rules import Refusal
from router.shorthands import cast, expand, permute, reshape
from router.tensor import Tensor


def _wrapped(indices: Tensor, size: Any) -> Tensor:
    if recorder().knows(indices) and (static(indices, "indices") >= 0).all():
        return indices
    return wrap_negative(indices, size)


def _flat(indices: Tensor, sizes: Sequence[int]) -> Tensor:
    """The positions, in a flattened tensor of ``sizes``, of the tuples in the last axis. One out of range gives -1."""
    limits = recorder().from_sizes(sizes)
    positions = _wrapped(cast(indices, DType.I64), limits)
    strides = recorder().from_sizes([math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))])
    return ops.where(ops.all((positions >= 0) & (positions < limits), -1), ops.sum(positions * strides, -1), -1)


def _scatter(reduction: str) -> Callable[[Tensor, int, Tensor, Tensor], Tensor]:
    if reduction not in ("none", "add"):
        raise Refusal(f"the reduction {reduction!r} is not supported")
    return ops.scatter if reduction == "none" else ops.scatter_add


@rule("Gather")
def gather(node: Node, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = axis_of(axis, x.ndim)
    if not indices.shape and recorder().follows(indices):
        return subscript(x, axis, integer(indices, "index"))
    indices = _wrapped(indices, x.shape[axis])
    if axis == 0 and x.ndim == 2 and x.dtype.is_float:
        return ops.embedding(x, indices)
    return take(x, axis, indices)


@rule("GatherElements")
def gather_elements(node: Node, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return ops.gather(x, axis, _wrapped(indices, x.shape[axis]))


@rule("GatherND")
def gather_nd(node: Node, x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    end = batch_dims + indices.shape[-1]
    batch, sizes, rest = math.prod(x.shape[:batch_dims]), x.shape[batch_dims:end], x.shape[end:]
    positions = reshape(_flat(indices, sizes), (batch, math.prod(indices.shape[batch_dims:-1]), 1))
    rows = reshape(x, (batch, math.prod(sizes), math.prod(rest)))
    picked = ops.gather(rows, 1, expand(positions, (*positions.shape[:2], rows.shape[2])))
    return reshape(picked, (*indices.shape[:-1], *rest))


@rule("ScatterElements")
def scatter_elements(
    node: Node, x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    return _scatter(reduction)(x, axis, _wrapped(indices, x.shape[axis]), updates)


@rule("ScatterND")
def scatter_nd(node: Node, x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    sizes, width = x.shape[: indices.shape[-1]], math.prod(x.shape[indices.shape[-1] :])
    positions = _flat(indices, sizes)
    shape = (positions.size, width)
    index = expand(reshape(positions, (positions.size, 1)), shape)
    return reshape(
        _scatter(reduction)(reshape(x, (math.prod(sizes), width)), 0, index, reshape(updates, shape)), x.shape
    )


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
