"""Fourier transforms. ONNX keeps real and imaginary parts on a last axis of their own."""

import numpy as np

from ir import ops
from ir.dtype import DType
from ir.onnx.emitter import Emitter, Value, rule
from ir.tensor import TensorIr


def _part(g: Emitter, spectrum: Value, which: int) -> Value:
    return g("Gather", spectrum, g.constant(which), axis=-1)


def _fitted(g: Emitter, x: TensorIr, dim: int, size: int) -> Value:
    """``x`` in f64, since the sums are not taken with care, cut or padded to ``size``, and with that last axis."""
    out = g.slice(g.cast(x, DType.F64), dim, 0, size)
    if x.shape[dim] < size:
        out = g("Pad", out, g.constant([0, size - x.shape[dim]]), None, g.constant([dim]))
    return g("Unsqueeze", out, g.constant([-1]))


@rule(ops.RfftOpIr)
def rfft(g: Emitter, op: ops.RfftOpIr) -> list[Value]:
    spectrum = g("DFT", _fitted(g, op.signal, op.dim, op.n), None, g.constant(op.dim), onesided=1)
    return [_part(g, spectrum, 0), _part(g, spectrum, 1)]


@rule(ops.IrfftOpIr)
def irfft(g: Emitter, op: ops.IrfftOpIr) -> Value:
    steps = np.arange(op.n)
    mirrored = g.constant(np.minimum(steps, op.n - steps))
    re, im = (g("Gather", _fitted(g, x, op.dim, op.n // 2 + 1), mirrored, axis=op.dim) for x in (op.re, op.im))
    signs = np.sign(2 * steps - op.n) * (steps > 0)
    im = g("Mul", im, g.constant(signs.reshape((-1,) + (1,) * (op.re.ndim - op.dim)), DType.F64))
    # The forward transform of the conjugate, because ONNX Runtime's inverse rounds 1 / n to f32.
    return g("Div", _part(g, g("DFT", g("Concat", re, im, axis=-1), None, g.constant(op.dim)), 0), op.n)
