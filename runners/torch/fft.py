"""Fourier transforms of real signals."""

import torch
from torch import Tensor

import ir
from runners.torch.table import kernel


@kernel(ir.RfftOpIr)
def rfft(op: ir.RfftOpIr, signal: Tensor) -> tuple[Tensor, Tensor]:
    if not signal.numel():
        return signal.new_zeros(op.re.shape), signal.new_zeros(op.im.shape)
    spectrum = torch.fft.rfft(signal, op.n, op.dim)
    return spectrum.real.contiguous(), spectrum.imag.contiguous()


@kernel(ir.IrfftOpIr)
def irfft(op: ir.IrfftOpIr, re: Tensor, im: Tensor) -> Tensor:
    if not re.numel():
        return re.new_zeros(op.out.shape)
    spectrum = torch.complex(re, im)
    for real_bin in (0, op.n // 2) if op.n % 2 == 0 else (0,):  # cuFFT does not promise to ignore these.
        if real_bin < re.shape[op.dim]:
            spectrum.imag.select(op.dim, real_bin).zero_()
    out: Tensor = torch.fft.irfft(spectrum, op.n, op.dim)
    return out
