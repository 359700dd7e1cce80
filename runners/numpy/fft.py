"""Fourier transforms of real signals."""

import numpy as np

import ir
from ir.dtype import Array
from runners.numpy.table import kernel


@kernel(ir.RfftOpIr)
def rfft(op: ir.RfftOpIr, signal: Array) -> tuple[Array, Array]:
    if not signal.size:
        return np.zeros(op.re.shape, signal.dtype), np.zeros(op.im.shape, signal.dtype)
    if signal.dtype == np.float32 and signal.size > 1 << 14:  # Unless it scales, NumPy is slow: it computes in f64.
        spectrum = np.fft.rfft(signal, op.n, op.dim, norm="forward")
        return spectrum.real * op.n, spectrum.imag * op.n
    spectrum = np.fft.rfft(signal, op.n, op.dim)
    return spectrum.real.copy(), spectrum.imag.copy()


@kernel(ir.IrfftOpIr)
def irfft(op: ir.IrfftOpIr, re: Array, im: Array) -> Array:
    if not re.size:
        return np.zeros(op.out.shape, re.dtype)
    spectrum = np.empty(re.shape, np.result_type(re, np.complex64))
    spectrum.real, spectrum.imag = re, im
    return np.fft.irfft(spectrum, op.n, op.dim)
