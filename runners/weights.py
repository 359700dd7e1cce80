"""Keeps one copy of each weight, and of what is derived from it, however many graphs and clients use them."""

import contextlib
import contextvars
import math
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol

import attrs
import numpy as np
import xxhash

from ir.dtype import Array

SHARED_BYTES = 1 << 16
"""A smaller upload is not worth looking for."""

_SAMPLES = 256
_CHUNK = 1 << 17


class Account(Protocol):
    """Who pays for derived values, where memory is limited."""

    def charge(self, nbytes: int, receipt: Any) -> Any:
        """Raises if the value does not fit. Gives its receipt, which is new if none is given, and must live with it."""


current_account: contextvars.ContextVar[Account | None] = contextvars.ContextVar("account", default=None)


@attrs.define(eq=False)
class _Node:
    """Stands for a value in the keys of what is derived from it. It keeps an original alive, but no derived value."""

    value: Callable[[], Any] = lambda: None


class WeightCache:
    """Finds values that exist already. It keeps none alive, so each is freed with the last plan or handle that has it.

    It has no lock, which a fork could leave taken. At worst, two threads that race each keep their own value.
    """

    def __init__(self) -> None:
        self._uploads: weakref.WeakValueDictionary[Hashable, Any] = weakref.WeakValueDictionary()
        self._nodes: weakref.WeakValueDictionary[Hashable, _Node] = weakref.WeakValueDictionary()
        self._derived: dict[int, tuple[_Node, Any]] = {}  # By the id of each derived value, its node and its receipt.

    def __reduce__(self) -> tuple[Any, ...]:
        return WeightCache, ()

    def upload(self, array: Array, upload: Callable[[Array], Any], download: Callable[[Any], Array]) -> Any:
        """``upload(array)``, or a live value that has the same bytes. A digest only says which value to compare."""
        if array.nbytes < SHARED_BYTES or array.flags.writeable:
            return upload(array)
        flat = array.ravel("K")
        for part in (flat[:: flat.size // _SAMPLES].copy(), flat):  # Most arrays need only the sample to be hashed.
            key = array.shape, array.strides, array.dtype, xxhash.xxh3_128_digest(part.view(np.uint8).data)
            if (found := self._uploads.get(key)) is None:
                value = upload(array)
                with contextlib.suppress(TypeError):  # A type without weak references is not shared.
                    self._uploads[key] = value
                return value
            if _same_bytes(download(found), array):
                return found
        return upload(array)

    def deduplicated(self, array: Array) -> Array:
        """``array``, which is made read-only, or an earlier one that has the same bytes."""
        array.setflags(write=False)
        return np.asarray(self.upload(array, np.asarray, np.asarray))

    def derive(
        self, recipe: Hashable, sources: Sequence[Any], make: Callable[[], Any], download: Callable[[Any], Array]
    ) -> Any:
        """``make()``, or the live value that the same recipe made of the same sources."""
        # Small uploads are not shared, so beside a large source, as a batch norm's are, they are known by their bytes.
        by_bytes = not all(map(_is_small, sources))
        keys = [_bytes_of(download(one)) if by_bytes and _is_small(one) else self._node_of(one) for one in sources]
        node = self._nodes.setdefault((recipe, *keys), _Node())
        if (value := node.value()) is None:
            value = make()
            if (earlier := node.value()) is not None:  # Another thread was quicker.
                value = earlier
        if any(value is source for source in sources):
            return value
        _, receipt = self._derived.get(id(value), (None, None))
        if account := current_account.get():
            receipt = account.charge(getattr(value, "nbytes", 0), receipt)
        if id(value) not in self._derived:
            with contextlib.suppress(TypeError):
                weakref.finalize(value, self._derived.pop, id(value), None)
                self._derived[id(value)] = node, receipt
                node.value = weakref.ref(value)
        return value

    def _node_of(self, value: Any) -> _Node:
        if id(value) in self._derived:
            return self._derived[id(value)][0]
        return self._nodes.setdefault(id(value), _Node(lambda: value))


def cache_of(runner: object) -> WeightCache:
    """It is made at the first use, since a runner's subclass need not call an ``__init__`` of ours."""
    cache: WeightCache = vars(runner).get("_weight_cache") or vars(runner).setdefault("_weight_cache", WeightCache())
    return cache


def _is_small(value: Any) -> bool:
    return getattr(value, "nbytes", SHARED_BYTES) < SHARED_BYTES


def _bytes_of(array: Array) -> Hashable:
    return array.shape, array.dtype, array.tobytes()


def _same_bytes(ours: Array, theirs: Array) -> bool:
    """Reads to the end, so that the time does not tell a server's client where another client's tensor differs."""
    if (ours.shape, ours.strides, ours.dtype) != (theirs.shape, theirs.strides, theirs.dtype):
        return False
    if ours.ctypes.data == theirs.ctypes.data:
        return True
    a, b = (array.ravel("K").view(f"u{math.gcd(array.nbytes, 8)}") for array in (ours, theirs))
    chunks = [slice(start, start + _CHUNK) for start in range(0, a.size, _CHUNK)]
    return not sum(np.count_nonzero(a[chunk] != b[chunk]) for chunk in chunks)
