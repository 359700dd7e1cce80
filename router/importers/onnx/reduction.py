"""Reductions."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ir import DType
from ir.dim import dims_in, one_if_positive, possibly, surely
from router import ops
from router.importers import formulas
from router.importers.onnx.table import Ints, Node, axis_of, ints, recorder, rule
from router.shorthands import cast
from router.tensor import Tensor

Reducer = Callable[..., Tensor]


def _extreme(function: Reducer, *, lowest: bool) -> Reducer:
    """``function``, which over no elements gives the dtype's lowest or highest value."""

    def reduce(x: Tensor, dims: tuple[int, ...], keepdim: bool) -> Tensor:
        ends: Any = (-math.inf, math.inf) if x.dtype.is_float else (False, True)
        if x.dtype.is_integer:
            ends = np.iinfo(x.dtype.numpy).min, np.iinfo(x.dtype.numpy).max
        if any(surely(x.shape[dim] == 0) for dim in dims):
            return recorder().full(ops.sum(x, dims, keepdim=keepdim).shape, ends[not lowest], x.dtype)
        if empty := [dim for dim in dims if _may_be_given_empty(x.shape[dim])]:
            padding = [(0, one_if_positive(1 - size) if axis in empty else 0) for axis, size in enumerate(x.shape)]
            x = ops.pad(x, padding, value=ends[not lowest])
        return function(x, dims, keepdim=keepdim)

    return reduce


def _may_be_given_empty(size: int) -> bool:
    """Any other size that can be 0, such as ``length - 1``, is not worth a copy. A replay refuses it then."""
    return possibly(size == 0) and any(dim.min == 0 for dim in dims_in(size).values())


def _real(x: Tensor) -> Tensor:
    return cast(x, x.dtype.compute if x.dtype.is_float else DType.F64)


_REDUCERS: dict[str, Reducer] = {
    "ReduceL1": lambda x, dims, keepdim: ops.sum(abs(x), dims, keepdim=keepdim),
    "ReduceL2": lambda x, dims, keepdim: formulas.norm(
        _real(x), 2, lambda terms: ops.sum(terms, dims, keepdim=keepdim)
    ),
    "ReduceLogSum": lambda x, dims, keepdim: ops.log(ops.sum(_real(x), dims, keepdim=keepdim)),
    "ReduceLogSumExp": lambda x, dims, keepdim: ops.logsumexp(_real(x), dims, keepdim=keepdim),
    "ReduceMax": _extreme(ops.max, lowest=True),
    "ReduceMean": lambda x, dims, keepdim: ops.mean(x if x.dtype.is_float else _real(x), dims, keepdim=keepdim),
    "ReduceMin": _extreme(ops.min, lowest=False),
    "ReduceProd": ops.prod,
    "ReduceSum": ops.sum,
    "ReduceSumSquare": lambda x, dims, keepdim: ops.sum(cast(x, x.dtype.compute) ** 2, dims, keepdim=keepdim),
}


def _reduce(
    reducer: Reducer,
    node: Node,
    x: Tensor,
    axes: Ints | None = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Tensor:
    dims = tuple(sorted({axis_of(axis, x.ndim) for axis in ints(axes, "axes")}))
    if not dims and noop_with_empty_axes:  # What is done to each element, such as squaring it, is still done.
        return cast(reducer(x[None], (0,), keepdim=False), x.dtype)
    return cast(reducer(x, dims or tuple(range(x.ndim)), keepdim=bool(keepdims)), x.dtype)


def _position(
    function: Reducer, node: Node, x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Tensor:
    if select_last_index:
        return x.shape[axis] - 1 - function(ops.flip(x, axis), axis, keepdim=bool(keepdims))
    return function(x, axis, keepdim=bool(keepdims))


for _name, _reducer in _REDUCERS.items():
    rule(_name)(functools.partial(_reduce, _reducer))
rule("ArgMax")(functools.partial(_position, ops.argmax))
rule("ArgMin")(functools.partial(_position, ops.argmin))
