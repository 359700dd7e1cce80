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
from runners.numba.compiler.views import View, cdiv
from runners.numba.loops import require_finite
from runners.numba.table import lowering

_MAX_LENGTH = 2048  # The kernel works on the stack.


class _Complex(NamedTuple):
    re: Value
    im: Value

    def rotated(self, twiddles: MemRef, index: Index) -> "_Complex":
        cos, sin = twiddles[index, 0], twiddles[index, 1]
        return _Complex(self.re * cos - self.im * sin, self.re * sin + self.im * cos)


def _radices(n: int) -> tuple[int, ...]:
    """The factors of half of ``n``."""
    found, left = [], n // 2
    for radix in (4, 2, 3, 5):
        while left and left % radix == 0:
            found.append(radix)
            left //= radix
    if left != 1 or n % 2 or n > _MAX_LENGTH:
        raise NotCompilableError
    return tuple(found)


def _transform(builder: Builder, op: ir.RfftOpIr | ir.IrfftOpIr, ins: list[View], *, inverse: bool) -> tuple[View, ...]:
    radices, dtype = _radices(op.n), ins[0].dtype
    ins = [view.moved(op.dim, -1) for view in ins]
    if ins[0].ndim < 2 or ins[0].shape[-1] != (op.n // 2 + 1 if inverse else op.n):
        raise NotCompilableError
    for view in ins:
        require_finite(builder, view)  # Which results a NaN reaches depends on the algorithm.
    *outer, signals, _ = ins[0].shape
    outs = [View.empty((*outer, out.shape[op.dim], signals), dtype) for out in op.outputs]
    angles = np.arange(op.n + 1) * (2 if inverse else -2) * np.pi / op.n
    twiddles = View.of(np.stack([np.cos(angles), np.sin(angles)], 1).round(15).astype(dtype))
    width = TARGET.lanes(dtype)
    lines, grid = [view.moved(-1, -2) for view in ins], (*outer, cdiv(signals, width))
    builder.launch(_fft, grid, lines, outs, twiddles, radices=radices, inverse=inverse, width=width)
    return tuple(view.moved(-2, op.dim) for view in outs)


@lowering(ir.RfftOpIr)
def rfft(builder: Builder, op: ir.RfftOpIr, signal: View) -> tuple[View, ...]:
    return _transform(builder, op, [signal], inverse=False)


@lowering(ir.IrfftOpIr)
def irfft(builder: Builder, op: ir.IrfftOpIr, re: View, im: View) -> tuple[View, ...]:
    return _transform(builder, op, [re, im], inverse=True)


def _fft(
    task: list[Value],
    ins: list[MemRef],
    outs: list[MemRef],
    twiddles: MemRef,
    *,
    radices: tuple[int, ...],
    inverse: bool,
    width: int,
) -> None:
    ins, outs = ([ref.part(*task[:-1]) for ref in arrays] for arrays in (ins, outs))
    half = math.prod(radices)
    work, spare = (MemRef.local(twiddles.dtype, half + 1, 2, width) for _ in range(2))
    for lanes in lanes_of(task[-1], ins[0].shape[1], width):
        for index in span(0, half + inverse):
            if inverse:
                _store(spare, index, _Complex(ins[0][index, lanes], ins[1][index, lanes]))
            else:
                _store(work, index, _Complex(ins[0][2 * index, lanes], ins[0][2 * index + 1, lanes]))
    if inverse:
        spare[0, 1, spare.whole] = spare[half, 1, spare.whole] = 0
        for index in span(0, half):
            _store(work, index, _real_spectrum(spare, index, half, twiddles, 1, 0.5 / half))
    for step, radix in enumerate(radices):
        _butterflies(work, spare, twiddles, half, math.prod(radices[:step]), radix, 1 if inverse else -1)
        work, spare = spare, work
    _store(work, half, _load(work, 0))
    for lanes in lanes_of(task[-1], ins[0].shape[1], width):
        for index in span(0, half + (not inverse)):
            if inverse:
                outs[0][2 * index, lanes], outs[0][2 * index + 1, lanes] = _load(work, index)
            else:
                outs[0][index, lanes], outs[1][index, lanes] = _real_spectrum(work, index, half, twiddles, -1, 0.5)


def _load(work: MemRef, index: Index) -> _Complex:
    return _Complex(*(work[index, part, work.whole] for part in (0, 1)))


def _store(work: MemRef, index: Index, value: _Complex) -> None:
    work[index, 0, work.whole], work[index, 1, work.whole] = value


def _real_spectrum(work: MemRef, index: Value, half: int, twiddles: MemRef, sign: int, scale: float) -> _Complex:
    """From the spectrum of the complex signal to that of the real one, or with a ``sign`` of 1 back."""
    own, other = _load(work, index), _load(work, half - index)
    odd = _Complex(own.re - other.re, own.im + other.im).rotated(twiddles, index)
    return _Complex((own.re + other.re - sign * odd.im) * scale, (own.im - other.im + sign * odd.re) * scale)


def _butterflies(
    source: MemRef, target: MemRef, twiddles: MemRef, length: int, done: int, radix: int, sign: int
) -> None:
    """Combines each ``radix`` transforms of ``done`` elements into one."""
    count = length // radix
    roots = np.exp(sign * 2j * np.pi * np.outer(range(radix), range(radix)) / radix).round(15)
    for start in span(0, count, done):
        for element in span(0, done):
            terms = [_load(source, start + element + part * count) for part in range(radix)]
            for part in range(1, radix):
                terms[part] = terms[part].rotated(twiddles, element * part * (2 * count // done))
            values = [term.re for term in terms] + [term.im for term in terms]
            for part, row in enumerate(roots):
                re, im = combination([*row.real, *-row.imag], values), combination([*row.imag, *row.real], values)
                _store(target, start * radix + element + part * done, _Complex(re, im))
