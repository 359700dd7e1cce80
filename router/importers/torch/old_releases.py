"""Lets PyTorch 2.11 and 2.12 trace slices and pools at any size, as later releases do.

They take a slice's length for data if a bound may lie past the axis, and branch on a pool's remainder.
There is no public way to change that, so those functions are replaced while a trace lasts.
"""

import contextlib
import operator
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true


@contextlib.contextmanager
def with_any_size() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if torch.__version__ < "2.13":
            shapes = "torch._subclasses.fake_impls.op_implementations_dict"
            stack.enter_context(mock.patch.dict(shapes, {torch.ops.aten.slice.Tensor: _slice}))
            stack.enter_context(mock.patch("torch._meta_registrations.div_rtn", operator.floordiv, create=True))
        yield


def _slice(mode: Any, op: Any, x: Any, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1) -> Any:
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
