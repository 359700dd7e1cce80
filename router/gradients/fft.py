"""Gradients of Fourier transforms: each is the other transform, weighted by how often a frequency counts."""

import ir
from router import ops
from router.gradients.table import gradient_rule, pad_or_crop
from router.tensor import Tensor


def _counts(op: ir.RfftOpIr | ir.IrfftOpIr, like: Tensor) -> Tensor:
    """2 for a frequency that also stands for its complex conjugate, and otherwise 1."""
    bins = like.client.arange(op.n // 2 + 1)
    mirrored = ops.cast((bins > 0) & (bins * 2 < op.n), like.dtype)
    return ops.reshape(mirrored + 1, (-1,) + (1,) * (like.ndim - op.dim - 1))


@gradient_rule(ir.RfftOpIr, widen=True)
def rfft(op: ir.RfftOpIr, grads: list[Tensor], outs: list[Tensor], signal: Tensor) -> Tensor:
    weights = op.n / _counts(op, signal)
    return pad_or_crop(ops.irfft(grads[0] * weights, grads[1] * weights, op.dim, op.n), signal.shape)


@gradient_rule(ir.IrfftOpIr, widen=True)
def irfft(op: ir.IrfftOpIr, grad: Tensor, out: Tensor, re: Tensor, im: Tensor) -> list[Tensor]:
    weights = _counts(op, grad) / op.n
    return [pad_or_crop(part * weights, re.shape) for part in ops.rfft(grad, op.dim, op.n)]
