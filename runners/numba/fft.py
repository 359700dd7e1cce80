"""Fourier transforms of many real signals, one in each lane.

A signal's even and odd samples are taken as the parts of a complex one of half the length, for Stockham's algorithm.
"""

import math
from typing import NamedTuple

import numpy as np

import ir
from runners.numba.compiler.flow import lanes_of, span
from runners.numba.compiler.machine import TARGET
from runners.numba.compiler.maths import combination
from runners.numba.compiler.memory import Index, MemRef
from runners.numba.compiler.program import Builder, NotCompilableError
from runners.numba.compiler.values import Value
from runners.numba.compiler.views import View
from runners.numba.loops import require_finite
from runners.numba.table import lowering

_LONGEST = 2048  # The kernel works on the stack.


class _Complex(NamedTuple):
    re: Value
    im: Value

    def turned(self, turns: MemRef, index: Index) -> "_Complex":
        cos, sin = turns[index, 0], turns[index, 1]
        return _Complex(self.re * cos - self.im * sin, self.re * sin + self.im * cos)


def _radices(n: int) -> tuple[int, ...]:
    """The factors of half of ``n``."""
    found, left = [], n // 2
    for radix in (4, 2, 3, 5):
        while left and left % radix == 0:
            found.append(radix)
            left //= radix
    if left != 1 or n % 2 or n > _LONGEST:
        raise NotCompilableError
    return tuple(found)


def _transform(
    builder: Builder, op: ir.RfftOpIr | ir.IrfftOpIr, given: list[View], *, inverse: bool
) -> tuple[View, ...]:
    radices, dtype = _radices(op.n), given[0].dtype
    given = [view.moved(op.dim, -1) for view in given]
    if given[0].ndim < 2 or given[0].shape[-1] != (op.n // 2 + 1 if inverse else op.n):
        raise NotCompilableError
    for view in given:
        require_finite(builder, view)  # Which results a NaN reaches depends on the algorithm.
    *outer, signals, _ = given[0].shape
    made = [View.empty((*outer, out.shape[op.dim], signals), dtype) for out in op.outputs]
    angles = np.arange(op.n + 1) * (2 if inverse else -2) * np.pi / op.n
    turns = View.of(np.stack([np.cos(angles), np.sin(angles)], 1).round(15).astype(dtype))
    width = TARGET.lanes(dtype)
    lines, grid = [view.moved(-1, -2) for view in given], (*outer, -(-signals // width))
    builder.launch(_kernel, grid, lines, made, turns, radices=radices, inverse=inverse, width=width)
    return tuple(view.moved(-2, op.dim) for view in made)


@lowering(ir.RfftOpIr)
def rfft(builder: Builder, op: ir.RfftOpIr, signal: View) -> tuple[View, ...]:
    return _transform(builder, op, [signal], inverse=False)


@lowering(ir.IrfftOpIr)
def irfft(builder: Builder, op: ir.IrfftOpIr, re: View, im: View) -> tuple[View, ...]:
    return _transform(builder, op, [re, im], inverse=True)


def _kernel(
    place: list[Value],
    given: list[MemRef],
    made: list[MemRef],
    turns: MemRef,
    *,
    radices: tuple[int, ...],
    inverse: bool,
    width: int,
) -> None:
    given, made = ([ref.part(*place[:-1]) for ref in arrays] for arrays in (given, made))
    half = math.prod(radices)
    work, spare = (MemRef.local(turns.dtype, half + 1, 2, width) for _ in range(2))
    for lanes in lanes_of(place[-1], given[0].shape[1], width):
        for index in span(0, half + inverse):
            parts = (
                [ref[index, lanes] for ref in given]
                if inverse
                else [given[0][2 * index + odd, lanes] for odd in (0, 1)]
            )
            _put(spare if inverse else work, index, _Complex(*parts))
    if inverse:
        spare[0, 1, spare.whole] = spare[half, 1, spare.whole] = 0
        for index in span(0, half):
            _put(work, index, _untangled(spare, index, half - index, turns, 1, 0.5 / half))
    for step, radix in enumerate(radices):
        _butterflies(work, spare, turns, half, math.prod(radices[:step]), radix, 1 if inverse else -1)
        work, spare = spare, work
    _put(work, half, _get(work, 0))
    for lanes in lanes_of(place[-1], given[0].shape[1], width):
        for index in span(0, half + (not inverse)):
            if inverse:
                made[0][2 * index, lanes], made[0][2 * index + 1, lanes] = _get(work, index)
            else:
                made[0][index, lanes], made[1][index, lanes] = _untangled(work, index, half - index, turns, -1, 0.5)


def _get(work: MemRef, index: Index) -> _Complex:
    return _Complex(*(work[index, part, work.whole] for part in (0, 1)))


def _put(work: MemRef, index: Index, value: _Complex) -> None:
    work[index, 0, work.whole], work[index, 1, work.whole] = value


def _untangled(work: MemRef, index: Value, mirror: Value, turns: MemRef, sign: int, scale: float) -> _Complex:
    """From the spectrum of the complex signal to that of the real one, or with a ``sign`` of 1 back."""
    ours, theirs = _get(work, index), _get(work, mirror)
    odd = _Complex(ours.re - theirs.re, ours.im + theirs.im).turned(turns, index)
    return _Complex((ours.re + theirs.re - sign * odd.im) * scale, (ours.im - theirs.im + sign * odd.re) * scale)


def _butterflies(source: MemRef, target: MemRef, turns: MemRef, length: int, done: int, radix: int, sign: int) -> None:
    """Joins each ``radix`` transforms of ``done`` elements into one."""
    count = length // radix
    roots = np.exp(sign * 2j * np.pi * np.outer(range(radix), range(radix)) / radix).round(15)
    for start in span(0, count, done):
        for element in span(0, done):
            terms = [_get(source, start + element + part * count) for part in range(radix)]
            terms[1:] = [
                term.turned(turns, element * part * (2 * count // done)) for part, term in enumerate(terms[1:], 1)
            ]
            values = [term.re for term in terms] + [term.im for term in terms]
            for part, row in enumerate(roots):
                re, im = combination([*row.real, *-row.imag], values), combination([*row.imag, *row.real], values)
                _put(target, start * radix + element + part * done, _Complex(re, im))
