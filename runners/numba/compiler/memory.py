"""Arrays in an emitter: loads and stores of scalars and vectors."""

import math
from typing import Any, TypeAlias

import attrs
import numpy as np
from llvmlite import ir as llvm

from runners.numba.compiler.half import HALF_BITS, computed, is_half, narrowed, widened
from runners.numba.compiler.values import (
    BOOL,
    INDEX,
    Like,
    Type,
    Value,
    call,
    constant,
    ir_builder,
    on_stack,
    suffix,
    type_of,
    typed,
    vector,
    where,
)

Index: TypeAlias = Value | int

_I32, _BYTE = np.dtype(np.int32), np.dtype(np.uint8)


@attrs.frozen(eq=False)
class Lanes:
    """As an array's last index, ``width`` elements from ``start``. Given a ``count``, only that many are touched."""

    start: Index
    width: int
    count: Value | None = None

    @property
    def mask(self) -> Value:
        assert self.count is not None
        return self.numbers < self.count.to(_I32)

    @property
    def numbers(self) -> Value:
        return Value(llvm.Constant(type_of(_I32, self.width), list(range(self.width))), _I32, self.width)

    def masked(self, value: Value, neutral: float) -> Value:
        """``value``, with ``neutral`` in the lanes that are past the count."""
        return value if self.count is None else where(self.mask, value, neutral)


@attrs.frozen(eq=False)
class MemRef:
    """A pointer with a shape, and strides in elements. A last stride that is known to be 0 or 1 gives faster code.

    Elements in half precision are loaded as f32, and rounded when they are stored.
    """

    address: Any
    dtype: Type
    shape: tuple[Index, ...]
    strides: tuple[Index, ...]

    @classmethod
    def local(cls, dtype: Type, *shape: int) -> "MemRef":
        """A new array on the stack."""
        address = on_stack(type_of(_stored(dtype)), math.prod(shape))
        return cls(address, dtype, shape, tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape))))

    @property
    def whole(self) -> Lanes:
        """All of the last axis, whose size must be fixed in the code."""
        width = self.shape[-1]
        assert isinstance(width, int)
        return Lanes(0, width)

    def shifted(self, elements: Index) -> "MemRef":
        offset, kind = typed(elements, INDEX).code, type_of(_stored(self.dtype))
        return attrs.evolve(self, address=ir_builder.get().gep(self.address, [offset], source_etype=kind))

    def part(self, *index: Index) -> "MemRef":
        """The sub-array at ``index`` of the first axes."""
        terms = [at * stride for at, stride in zip(index, self.strides, strict=False) if stride != 0]
        moved = self.shifted(sum(terms[1:], terms[0])) if terms else self
        return MemRef(moved.address, self.dtype, self.shape[len(index) :], self.strides[len(index) :])

    def transposed(self) -> "MemRef":
        return MemRef(self.address, self.dtype, self.shape[::-1], self.strides[::-1])

    def unless(self, condition: Value, other: "MemRef") -> "MemRef":
        """This array or, if ``condition`` holds, ``other``, which has the same strides."""
        return attrs.evolve(self, address=ir_builder.get().select(condition.code, other.address, self.address))

    def prefetch(self, level: int = 1) -> None:
        """Prefetches the first element's line into a level of the cache. The address need not be valid."""
        read, locality, data = (constant(number, _I32).code for number in (0, 4 - level, 1))
        call("llvm.prefetch.p0", llvm.VoidType(), self.address, read, locality, data)

    def __getitem__(self, index: Any) -> Value:
        line, lanes = self._line(index)
        stored = _stored(self.dtype)
        if line.has_stride(0):
            return _loaded(Value(ir_builder.get().load(line.address, typ=type_of(stored), align=1), stored), self.dtype)
        if not line.has_stride(1):
            return vector([line[at] for at in _clamped(lanes)])
        address, kind = line.shifted(lanes.start).address, type_of(stored, lanes.width)
        if lanes.count is None:
            code = ir_builder.get().load(address, typ=kind, align=1)
        else:
            name, zeros = f"llvm.masked.load.{suffix(stored, lanes.width)}.p0", llvm.Constant(kind, None)
            code = call(name, kind, address, constant(1, _I32).code, lanes.mask.code, zeros)
        return _loaded(Value(code, stored, lanes.width), self.dtype)

    def __setitem__(self, index: Any, given: Like) -> None:
        line, lanes = self._line(index)
        given = typed(given, computed(self.dtype))
        value = _to_store(given, self.dtype).splat(lanes.width)
        if line.has_stride(0):
            ir_builder.get().store(value.lane(0).code, line.address, align=1)
        elif not line.has_stride(1):
            # From the last lane down, so that the last element ends up with its own lane's value.
            for lane, at in reversed(list(enumerate(_clamped(lanes)))):
                line[at] = given.lane(lane)
        elif lanes.count is None:
            ir_builder.get().store(value.code, line.shifted(lanes.start).address, align=1)
        else:
            name = f"llvm.masked.store.{suffix(value.dtype, lanes.width)}.p0"
            address = line.shifted(lanes.start).address
            call(name, llvm.VoidType(), value.code, address, constant(1, _I32).code, lanes.mask.code)

    def _line(self, index: Any) -> tuple["MemRef", Lanes]:
        """The 1-D array that ``index`` selects, and the lanes on it. A single element is one with a stride of 0."""
        *outer, last = index if isinstance(index, tuple) else (index,)
        if isinstance(last, Lanes):
            return self.part(*outer), last
        return MemRef(self.part(*outer, last).address, self.dtype, (1,), (0,)), Lanes(0, 1)

    def has_stride(self, stride: int) -> bool:
        """Whether its one axis is known, at compile time, to have this stride."""
        (known,) = self.strides
        return isinstance(known, int) and known == stride


def _stored(dtype: Type) -> Type:
    return _BYTE if dtype == BOOL else HALF_BITS if is_half(dtype) else dtype


def _loaded(stored: Value, dtype: Type) -> Value:
    return widened(stored, dtype) if is_half(dtype) else stored.to(dtype)


def _to_store(value: Value, dtype: Type) -> Value:
    return narrowed(value, dtype) if is_half(dtype) else value.to(_stored(dtype))


def _clamped(lanes: Lanes) -> list[Index]:
    """Each lane's index, clamped to that of the last active lane."""
    if lanes.count is None:
        return [lanes.start + lane for lane in range(lanes.width)]
    return [lanes.start + where(lanes.count > lane, lane, lanes.count - 1) for lane in range(lanes.width)]
