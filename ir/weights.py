"""Keeps one copy of each weight, and of what is derived from it, however many graphs and clients use them."""

import contextlib
import contextvars
import math
import mmap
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


class Arrays(Protocol):
    """What the cache needs to know of a runner's own array type."""

    def download(self, value: Any) -> Array: ...
    def share_memory(self, value: Any, source: Any) -> bool: ...


class Account(Protocol):
    """Who pays for derived values, where memory is limited."""

    def charge(self, nbytes: int, receipt: Any) -> Any:
        """Raises if the value does not fit. Gives its receipt, which is new if none is given, and must live with it."""


current_account: contextvars.ContextVar[Account | None] = contextvars.ContextVar("account", default=None)


@attrs.define(eq=False)
class _Node:
    """Stands for a value's contents in the keys of what is derived from it. ``value`` finds a copy to share, if any."""

    value: Callable[[], Any] = lambda: None


class WeightCache:
    """Finds values that exist already. It keeps none alive, so each is freed with the last plan or handle that has it.

    It has no lock, which a fork could leave taken. At worst, two threads that race each keep their own value.
    """

    def __init__(self) -> None:
        self._uploads: weakref.WeakValueDictionary[Hashable, Any] = weakref.WeakValueDictionary()
        self._nodes: weakref.WeakValueDictionary[Hashable, _Node] = weakref.WeakValueDictionary()
        self._known: dict[int, tuple[_Node, Any]] = {}  # By the id of a live value, its node and its receipt.

    def __reduce__(self) -> tuple[Any, ...]:
        return WeightCache, ()

    def upload(self, array: Array, upload: Callable[[Array], Any], download: Callable[[Any], Array]) -> Any:
        """``upload(array)``, or a live value that has the same bytes. A digest only says which value to compare.

        A mapped file may be overwritten, so its arrays are hashed whole, and share only what is derived from them.
        """
        if array.nbytes < SHARED_BYTES or array.flags.writeable:
            return upload(array)
        flat, mapped = array.ravel("K"), _is_mapped(array)
        # Most arrays need only a sample to be hashed.
        for part in (flat,) if mapped else (flat[:: flat.size // _SAMPLES].copy(), flat):
            key = mapped, array.shape, array.strides, array.dtype, xxhash.xxh3_128_digest(part.view(np.uint8).data)
            if (found := self._uploads.get(key)) is not None and not _same_bytes(download(found), array):
                continue
            if found is not None and not mapped:
                return found
            value = upload(array)
            with contextlib.suppress(TypeError):  # A type without weak references is not shared.
                self._uploads[key] = value
            if found is not None:
                self._remember(value, self._node_of(found), None)
            return value
        return upload(array)

    def deduplicated(self, array: Array) -> Array:
        """``array``, which is made read-only, or an earlier one that has the same bytes."""
        array.setflags(write=False)
        return np.asarray(self.upload(array, np.asarray, np.asarray))

    def derive(self, recipe: Hashable, sources: Sequence[Any], make: Callable[[], Any], arrays: Arrays) -> Any:
        """``make()``, or the live value that the same recipe made of the same sources."""
        # Small uploads are not shared, so beside a large source, as a batch norm's are, they are known by their bytes.
        by_bytes = not all(map(_is_small, sources))
        keys = [_bytes_of(arrays.download(x)) if by_bytes and _is_small(x) else self._node_of(x) for x in sources]
        node = self._nodes.setdefault((recipe, *keys), _Node())
        if (value := node.value()) is None:
            value = make()
            if viewed := [source for source in sources if value is source or arrays.share_memory(value, source)]:
                self._remember(value, node, self._receipt_of(viewed[0]))  # A view is free, and each graph has its own.
                return value
            if (earlier := node.value()) is not None:  # Another thread was quicker.
                value = earlier
        account = current_account.get()
        receipt = account and account.charge(getattr(value, "nbytes", 0), self._receipt_of(value))
        if self._remember(value, node, receipt):
            node.value = weakref.ref(value)
        return value

    def _node_of(self, value: Any) -> _Node:
        self._remember(value, node := _Node(), None)
        return self._known.get(id(value), (node, None))[0]

    def _receipt_of(self, value: Any) -> Any:
        return self._known.get(id(value), (None, None))[1]

    def _remember(self, value: Any, node: _Node, receipt: Any) -> bool:
        """Keeps both for as long as the value lives, unless it is known already or allows no weak references."""
        if id(value) in self._known:
            return False
        try:
            weakref.finalize(value, self._known.pop, id(value), None)
        except TypeError:
            return False
        self._known[id(value)] = node, receipt
        return True


_GRAPHS = WeightCache()


def shared(array: Array) -> Array:
    """For a constant: graphs of one model, say at several shapes, hold views of one array. Each has its own view."""
    view = (array := _GRAPHS.deduplicated(array)).view()
    if not _is_small(array):  # A view keeps only the memory's owner alive, and the cache must still find ``array``.
        weakref.finalize(view, id, array)
    return view


def cache_of(runner: object) -> WeightCache:
    """It is made at the first use, since a runner's subclass need not call an ``__init__`` of ours."""
    cache: WeightCache = vars(runner).get("_weight_cache") or vars(runner).setdefault("_weight_cache", WeightCache())
    return cache


def _is_mapped(memory: Any) -> bool:
    while isinstance(memory, np.ndarray | memoryview):
        memory = memory.obj if isinstance(memory, memoryview) else memory.base
    return isinstance(memory, mmap.mmap)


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
