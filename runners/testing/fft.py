"""Rows for Fourier transforms."""

from typing import Any

from runners.testing.draw import Draw
from runners.testing.reference import torch
from runners.testing.row import Row, Samples, bad, zeros


def _signals(draw: Draw) -> Samples:
    yield {"signal": draw(draw.batch, 16), "dim": -1}
    yield {"signal": draw(draw.choice(3, 7, 15, 97)), "dim": 0}
    for n in (None, 1, draw.size(3, 6), draw.size(12, 30)):
        yield {"signal": draw(draw.batch, draw.size(7, 11), 3), "dim": 1, "n": n}


def _spectra(draw: Draw) -> Samples:
    yield {"re": draw(draw.batch, 9), "im": draw(draw.batch, 9), "dim": -1}
    for n in (None, 1, 4, 11, draw.size(12, 30)):
        yield {"re": draw(draw.batch, 6, 3), "im": draw(draw.batch, 6, 3), "dim": -2, "n": n}


def _transformed(transform: Any, x: Any, dim: int, n: int | None) -> Any:
    """PyTorch refuses an empty batch, so that gets its shape from a batch of one."""
    return transform(x, n, dim) if len(x) else transform(x.new_zeros(1, *x.shape[1:]), n, dim)[:0]


def _rfft(signal: Any, dim: int, n: int | None = None) -> Any:
    spectrum = _transformed(torch.fft.rfft, signal, dim, n)
    return spectrum.real, spectrum.imag


def _irfft(re: Any, im: Any, dim: int, n: int | None = None) -> Any:
    return _transformed(torch.fft.irfft, torch.complex(re, im), dim, n)


_INVALID = [bad("dim 2", dim=2), bad("at least 1, not 0", n=0)]

ROWS = [
    Row("rfft", _signals, _rfft, invalid=[*_INVALID, bad("rank 0", signal=zeros())]),
    Row("irfft", _spectra, _irfft, invalid=[*_INVALID, bad("f32[2,8]", im=zeros(2, 8))]),
]
