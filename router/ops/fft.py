"""Fourier transforms of real signals, as in ``numpy.fft``, in the input's precision."""

from typing import NamedTuple

import ir
from router.emit import emit
from router.tensor import Tensor, TensorLike


class Spectrum(NamedTuple):
    re: Tensor
    im: Tensor


def rfft(signal: TensorLike, dim: int = -1, n: int | None = None) -> Spectrum:
    """The first ``n // 2 + 1`` frequencies of ``signal``, which is truncated or zero-padded to ``n`` along ``dim``."""
    return Spectrum(*emit(ir.RfftOpIr, (signal,), dim, n))


def irfft(re: TensorLike, im: TensorLike, dim: int = -1, n: int | None = None) -> Tensor:
    """The real signal of length ``n`` with these frequencies. ``n`` is even by default, so pass it if it is odd."""
    return emit(ir.IrfftOpIr, (re, im), dim, n)[0]
