"""Lets PyTorch 2.11 and 2.12 trace slices, pools and counts as later releases do.

They take a slice's length for data if a bound may lie past the axis, branch on a pool's remainder, and give the counts
of ``unique`` and ``bincount`` the input's dtype. There is no public way to change that, so those functions are
replaced while a trace lasts.
"""

import contextlib
import functools
import operator
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch._subclasses import fake_impls
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols, statically_known_true

_IS_OLD = torch.__version__ < "2.13"


@contextlib.contextmanager
def with_any_size() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if _IS_OLD:
            shapes, op = fake_impls.op_implementations_dict, torch.ops.aten.slice.Tensor
            stack.enter_context(mock.patch.dict(shapes, {op: functools.partial(_slice, shapes[op])}))
            stack.enter_context(mock.patch("torch._meta_registrations.div_rtn", operator.floordiv, create=True))
        yield


@contextlib.contextmanager
def with_right_counts() -> Iterator[None]:
    kernels = fake_impls.op_implementations_dict
    counting = [op for op in kernels if "unique" in str(op) or "bincount" in str(op)] if _IS_OLD else []
    with mock.patch.dict(kernels, {op: functools.partial(_counts, kernels[op]) for op in counting}):
        yield


def _counts(usual: Any, mode: Any, op: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
    result = usual(mode, op, x, *args, **kwargs)
    if isinstance(result, tuple):
        return result[0], *(one.new_empty(one.shape, dtype=torch.int64) for one in result[1:])
    weights = args[0] if args else kwargs.get("weights")
    dtype = torch.int64 if weights is None else torch.float32 if weights.dtype is torch.float32 else torch.float64
    return result.new_empty(result.shape, dtype=dtype)


def _slice(
    usual: Any, mode: Any, op: Any, x: Any, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1
) -> Any:
    if free_unbacked_symbols([bound for bound in (start, end) if bound is not None]):  # Those are data.
        return usual(mode, op, x, dim, start, end, step)
    sizes, strides = list(x.shape), list(x.stride())
    first, last = _position(start, sizes[dim], 0), _position(end, sizes[dim], sizes[dim])
    offset = x.storage_offset() + first * strides[dim]
    sizes[dim], strides[dim] = (_larger(last - first, 0) + step - 1) // step, strides[dim] * step
    return x.as_strided(sizes, strides, offset)


def _position(bound: Any, size: Any, default: Any) -> Any:
    if bound is None:
        return default
    if statically_known_true(bound >= size) or statically_known_true(bound == torch.iinfo(torch.int64).max):
        return size
    if bound < 0:
        return _larger(bound + size, 0)
    return bound if statically_known_true(bound <= size) else torch.sym_min(bound, size)  # type: ignore[no-untyped-call]


def _larger(a: Any, b: Any) -> Any:
    return a if statically_known_true(a >= b) else b if statically_known_true(a <= b) else torch.sym_max(a, b)  # type: ignore[no-untyped-call]
