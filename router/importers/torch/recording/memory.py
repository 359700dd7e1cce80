"""Follows PyTorch's mutable memory, and knows which of the stream's immutable values each tensor holds.

A view is no op: it is a layout in a storage, and its value is made when something reads it. Whatever is not known to
come from the stream's ops is stored as data, which is always right.
"""

import contextlib
import weakref
from typing import NamedTuple

import torch
import xxhash

from ir import DType, Origin
from ir.dtype import Array
from ir.lru import LruCache
from router.importers.torch.recording import layouts
from router.importers.torch.recording.layouts import Layout
from router.importers.torch.recording.stream import Stream, Value
from runners.torch.arrays import DTYPES, to_numpy

_VIEWS = 64


class Place(NamedTuple):
    """Where a tensor is."""

    storage: torch.UntypedStorage
    layout: Layout

    def array(self) -> Array:
        """A copy of what is there now. NumPy must not see the storage itself, which could then never be resized."""
        return to_numpy(self._tensor().to("cpu", copy=True, memory_format=torch.contiguous_format))

    def digest(self) -> bytes:
        span = self.layout.span
        spanned = Place(self.storage, Layout(DType.U8, (len(span),), (1,), span.start))
        return xxhash.xxh3_128_digest(to_numpy(spanned._tensor()).data)

    def _tensor(self) -> torch.Tensor:
        dtype, shape, strides, offset = self.layout
        empty = torch.empty(0, dtype=DTYPES[dtype], device=self.storage.device)
        return empty.set_(self.storage, offset, shape, strides)


def place_of(tensor: torch.Tensor) -> Place | None:
    layout = layouts.layout_of(tensor)
    return None if layout is None else Place(tensor.untyped_storage(), layout)


class _Entry(NamedTuple):
    value: Value
    digest: bytes | None  # Only if other code than PyTorch's can write there.


class _Contents:
    """What is known of one storage.

    Attributes:
        bases: Values that others can be made from. They are dense, and do not overlap.
        views: Some of the values that were made from those, or stored on their own.
        names: Where parameters and buffers are.
        source: What filled the memory that is not known, such as ``bernoulli``.
        viewed: The tensor that the program last took a view of, whose shape is the better one to store data in.
        blank: The tensor that ``empty`` made, until something is written to it.
    """

    def __init__(self) -> None:
        self.bases: dict[Layout, _Entry] = {}
        self.views = LruCache[Layout, _Entry](_VIEWS)
        self.names: dict[Layout, str] = {}
        self.source = "data"
        self.viewed: Layout | None = None
        self.blank: Layout | None = None
        self.is_shared = False

    def add(self, place: Place, value: Value, *, is_base: bool) -> Value:
        # PyTorch stops a storage from resizing when it takes its memory from another library, or lends it to NumPy.
        self.is_shared = self.is_shared or not place.storage.resizable()
        entry = _Entry(value, place.digest() if self.is_shared else None)
        if is_base:
            self.drop(place.layout)
        if is_base and place.layout.is_dense:
            self.bases[place.layout] = entry
        else:
            self.views.store(place.layout, entry)
        return value

    def current(self, place: Place) -> Value | None:
        """The value under exactly that layout, unless the memory has changed behind PyTorch's back."""
        if not (entry := self.bases.get(place.layout) or self.views.lookup(place.layout)):
            return None
        if (place.storage.resizable() and not self.is_shared) or entry.digest == place.digest():
            return entry.value
        self.bases.pop(place.layout, None)
        self.views.pop(place.layout, None)
        return None

    def drop(self, layout: Layout) -> None:
        for entries in (self.bases, self.views):
            for other in [other for other in entries if other.overlaps(layout)]:
                del entries[other]


class Memory:
    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._storages: weakref.WeakKeyDictionary[torch.UntypedStorage, _Contents] = weakref.WeakKeyDictionary()

    def read(self, place: Place, origin: Origin) -> Value:
        """The value that is there. Any ops that this takes have ``origin``."""
        if not place.layout.size:
            return self._stream.apply(layouts.zeros(place.layout), [], origin)[0]
        contents = self._contents(place)
        if value := contents.current(place):
            return value
        if base := self._base(place) or self._original(place):
            graph = layouts.reading(base[0], place.layout)
            return contents.add(place, self._stream.apply(graph, [base[1]], origin)[0], is_base=False)
        return self._store(place, is_base=len(place.layout.span) == place.storage.nbytes())

    def create(self, place: Place, value: Value) -> None:
        """Notes an op's result in new memory."""
        if place.layout.size:
            self._contents(place).add(place, value, is_base=True)

    def prepare(self, place: Place, origin: Origin) -> None:
        """Before a write in place: makes sure of the value that it changes a part of, if there is one."""
        storage, layout = place
        contents, whole = self._contents(place), Layout.flat(layout.dtype, storage.nbytes())
        if not layout.size or layout.contains(whole) or self._base(place) or self._original(place):
            return
        if contents.blank and contents.blank.contains(layout):
            if not layout.contains(contents.blank):
                (zeros,) = self._stream.apply(layouts.zeros(contents.blank), [], origin)
                contents.add(Place(storage, contents.blank), zeros, is_base=True)
        elif not (contents.names or contents.bases or _is_far_larger(whole, layout)):
            self._store(Place(storage, whole), is_base=True)

    def write(self, place: Place, value: Value, origin: Origin) -> None:
        """Notes an op's write in place."""
        storage, layout = place
        contents = self._contents(place)
        contents.blank = None
        base = next((base for base in contents.bases if base.contains(layout) and not layout.contains(base)), None)
        if not (base and layout.size):
            self.create(place, value)
            return
        (changed,) = self._stream.apply(layouts.writing(base, layout), [contents.bases[base].value, value], origin)
        self.create(Place(storage, base), changed)
        contents.add(place, value, is_base=False)

    def forget(self, place: Place, source: str = "data") -> None:
        """Notes that something which is no op of the stream has written there."""
        contents = self._contents(place)
        contents.drop(place.layout)
        contents.source, contents.blank = source, None

    def forget_storage(self, tensor: torch.Tensor) -> None:
        """As ``forget``, for a tensor without a place: a conjugate, say, which may be a view of one that has."""
        with contextlib.suppress(RuntimeError):  # It has no storage.
            self._storages.pop(tensor.untyped_storage(), None)

    def view(self, place: Place) -> None:
        """Notes that the program has taken a view of what is there."""
        contents, layout = self._contents(place), place.layout
        if not (contents.viewed and layout.contains(contents.viewed)):
            contents.viewed = layout

    def allocate(self, place: Place) -> None:
        self._contents(place).blank = place.layout

    def name(self, place: Place, name: str) -> None:
        self._contents(place).names.setdefault(place.layout, name)

    def share(self, place: Place) -> None:
        """Notes that from now on another library can write to the storage."""
        contents = self._contents(place)
        if not contents.is_shared:
            contents.is_shared = True
            contents.views.clear()
            for layout, entry in list(contents.bases.items()):
                contents.add(Place(place.storage, layout), entry.value, is_base=True)

    def has_seen(self, place: Place) -> bool:
        return place.storage in self._storages

    def is_computed(self, place: Place) -> bool:
        """Whether ops of the stream made what is there."""
        base = self._base(place)
        return base is not None and not base[1].is_constant

    def _contents(self, place: Place) -> _Contents:
        if (contents := self._storages.get(place.storage)) is None:
            contents = self._storages[place.storage] = _Contents()
        return contents

    def _base(self, place: Place) -> tuple[Layout, Value] | None:
        contents = self._contents(place)
        for layout, entry in list(contents.bases.items()):
            if not layout.contains(place.layout):
                continue
            is_shared_data = entry.digest and entry.value.is_constant and layout not in contents.names
            if is_shared_data and _is_far_larger(layout, place.layout):
                del contents.bases[layout]  # Or a data set that NumPy shares would be hashed for each batch.
            elif value := contents.current(Place(place.storage, layout)):
                return layout, value
        return None

    def _original(self, place: Place) -> tuple[Layout, Value] | None:
        """A parameter is stored whole and in its own shape, whichever view is read first. So is rearranged data."""
        contents = self._contents(place)
        if place.layout in contents.names:
            return None
        viewed = [contents.viewed] if contents.viewed and place.layout.contains(contents.viewed) else []
        for layout in (*contents.names, *viewed):
            if layout != place.layout and layout.contains(place.layout):
                whole = Place(place.storage, layout)
                return layout, contents.current(whole) or self._store(whole, is_base=True)
        return None

    def _store(self, place: Place, *, is_base: bool) -> Value:
        contents = self._contents(place)
        name = contents.names.get(place.layout)
        contents.blank = None
        value = self._stream.constant(place.array(), name, contents.source)
        return contents.add(place, value, is_base=is_base or bool(name))


def _is_far_larger(whole: Layout, part: Layout) -> bool:
    return len(whole.span) > max(1 << 22, 256 * len(part.span))
