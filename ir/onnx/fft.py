"""Fourier transforms. ONNX keeps real and imaginary parts on a last axis of their own."""

import math

from ir import ops
from ir.dim import maximum
from ir.dtype import DType
from ir.onnx.arithmetic import with_number
from ir.onnx.emitter import Emitter, Value, rule
from ir.tensor import Shape, TensorIr


def _part(g: Emitter, spectrum: Value, which: int, shape: Shape) -> Value:
    return g.reshape(g("Gather", spectrum, g.constant(which), axis=-1), shape)


def _padded_lines(g: Emitter, x: TensorIr, dim: int, size: int) -> Value:
    """``x`` cropped or padded to ``[before, size, after, 1]``, in f64 since the DFT kernel's sums lose precision."""
    lines = g.reshape(g.cast(x, DType.F64), (math.prod(x.shape[:dim]), x.shape[dim], math.prod(x.shape[dim + 1 :]), 1))
    return g.pad(g.slice(lines, 1, 0, size), ((0, 0), (0, maximum(size - x.shape[dim], 0)), (0, 0), (0, 0)))


@rule(ops.RfftOpIr)
def rfft(g: Emitter, op: ops.RfftOpIr) -> list[Value]:
    spectrum = g("DFT", _padded_lines(g, op.signal, op.dim, op.n), None, g.constant(1), onesided=1)
    return [_part(g, spectrum, which, out.shape) for which, out in enumerate(op.outputs)]


@rule(ops.IrfftOpIr)
def irfft(g: Emitter, op: ops.IrfftOpIr) -> Value:
    steps = g.range(op.n)
    mirrored = g("Min", steps, g("Sub", op.n, steps))
    re, im = (g("Gather", _padded_lines(g, x, op.dim, op.n // 2 + 1), mirrored, axis=1) for x in (op.re, op.im))
    signs = g("Mul", g("Sign", g("Sub", g("Mul", steps, 2), op.n)), g("Sign", steps))
    im = g("Mul", im, g.reshape(g.cast(signs, DType.F64), (-1, 1, 1)))
    # The forward transform of the conjugate, because ONNX Runtime's inverse rounds 1 / n to f32.
    signal = _part(g, g("DFT", g("Concat", re, im, axis=-1), None, g.constant(1)), 0, op.out.shape)
    return with_number(g, "Div", signal, op.n, op.out.shape)
