"""Ops that take their places from a tensor. ONNX counts a negative index from the end, where our ops refuse it."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ir import DType
from router import ops
from router.importers.onnx.table import Node, Refusal, along, axis_of, capture, constant, cut, integer, rule, static
from router.shorthands import cast, expand, reshape
from router.tensor import Tensor


def _wrapped(indices: Tensor, size: Any) -> Tensor:
    if capture().knows(indices) and (static(indices, "indices") >= 0).all():
        return indices
    return ops.where(indices < 0, indices + size, indices)


def _flat(indices: Tensor, sizes: Sequence[int]) -> Tensor:
    """The positions, in a flattened tensor of ``sizes``, of the tuples in the last axis. One out of range gives -1."""
    limits = np.array(sizes, np.int64)
    places = _wrapped(cast(indices, DType.I64), limits)
    strides = np.array([math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))], np.int64)
    return ops.where(ops.all((places >= 0) & (places < limits), -1), ops.sum(places * strides, -1), -1)


def _scatter(reduction: str) -> Callable[[Tensor, int, Tensor, Tensor], Tensor]:
    if reduction not in ("none", "add"):
        raise Refusal(f"the reduction {reduction!r} is not supported")
    return ops.scatter if reduction == "none" else ops.scatter_add


@rule("Gather")
def gather(node: Node, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = axis_of(axis, x.ndim)
    if not indices.shape and capture().knows(indices):
        return cut(x, axis, integer(indices, "index"))
    indices = _wrapped(indices, x.shape[axis])
    if axis == 0 and x.ndim == 2 and x.dtype.is_float:
        return ops.embedding(x, indices)
    picked = ops.index_select(x, axis, reshape(indices, (indices.size,)))
    return reshape(picked, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


@rule("GatherElements")
def gather_elements(node: Node, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return ops.gather(x, axis, _wrapped(indices, x.shape[axis]))


@rule("GatherND")
def gather_nd(node: Node, x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    end = batch_dims + indices.shape[-1]
    batch, sizes, rest = math.prod(x.shape[:batch_dims]), x.shape[batch_dims:end], x.shape[end:]
    places = reshape(_flat(indices, sizes), (batch, math.prod(indices.shape[batch_dims:-1]), 1))
    rows = reshape(x, (batch, math.prod(sizes), math.prod(rest)))
    picked = ops.gather(rows, 1, expand(places, (*places.shape[:2], rows.shape[2])))
    return reshape(picked, (*indices.shape[:-1], *rest))


@rule("ScatterElements")
def scatter_elements(
    node: Node, x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    return _scatter(reduction)(x, axis, _wrapped(indices, x.shape[axis]), updates)


@rule("ScatterND")
def scatter_nd(node: Node, x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    sizes, width = x.shape[: indices.shape[-1]], math.prod(x.shape[indices.shape[-1] :])
    places = _flat(indices, sizes)
    shape = (places.size, width)
    index = expand(reshape(places, (places.size, 1)), shape)
    return reshape(
        _scatter(reduction)(reshape(x, (math.prod(sizes), width)), 0, index, reshape(updates, shape)), x.shape
    )


@rule("NonZero")
def non_zero(node: Node, x: Tensor) -> Tensor:
    return constant(np.argwhere(static(x, "input")).T, DType.I64)


@rule("Compress")
def compress(node: Node, x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    kept = np.flatnonzero(static(condition, "condition"))
    return ops.index_select(reshape(x, (x.size,)) if axis is None else x, axis or 0, kept)


@rule("ReverseSequence")
def reverse_sequence(node: Node, x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    batch_axis, time_axis = axis_of(batch_axis, x.ndim), axis_of(time_axis, x.ndim)
    steps, ends = along(capture().arange(x.shape[time_axis]), time_axis, x.ndim), along(lengths, batch_axis, x.ndim)
    return ops.gather(x, time_axis, expand(ops.where(steps < ends, ends - 1 - steps, steps), x.shape))


@rule("TensorScatter")
def tensor_scatter(
    node: Node, cache: Tensor, update: Tensor, starts: Tensor | None = None, *, axis: int = -2, mode: str = "linear"
) -> Tensor:
    axis = axis_of(axis, cache.ndim)
    places = along(capture().arange(update.shape[axis]), axis, cache.ndim)
    places = places if starts is None else places + along(starts, 0, cache.ndim)
    places = places % cache.shape[axis] if mode == "circular" else places
    return ops.scatter(cache, axis, expand(places, update.shape), update)
