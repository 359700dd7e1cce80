"""The spellings of layer norm and RMS norm, along the last axis."""

from ir import ops
from ir.builder import Builder
from ir.dim import same
from ir.ops.reduction import Reduction
from ir.passes.patterns import Match, Number, Op, Pattern, Spelling, Tensor
from ir.tensor import TensorIr

_X, _GAMMA = Tensor("x"), Tensor("gamma")


def _is_along_rows(op: Reduction | ops.VarOpIr) -> bool:
    return op.keepdim and op.dim == (op.x.ndim - 1,)


def _mean_square(x: Pattern) -> Pattern:
    return Op(ops.MeanOpIr, x**2 | x * x, when=_is_along_rows)


def _over_root(x: Pattern, square: Pattern) -> Pattern:
    """``x / sqrt(square + epsilon)``."""
    shifted = square + Number("epsilon", 0, 1)
    root = Op(ops.SqrtOpIr, shifted) | shifted**0.5
    return x / root | x * (Op(ops.RsqrtOpIr, shifted) | 1 / root | Op(ops.ReciprocalOpIr, root) | shifted**-0.5)


def _layer_norm(b: Builder, match: Match) -> TensorIr | None:
    x, gamma, beta = match["x"], match["gamma"], match["beta"]
    row = x.shape[-1:]
    if not all(same(one.shape, (1,) * (one.ndim - 1) + row) for one in (gamma, beta) if one):
        return None
    gamma = b.reshape(gamma, row) if gamma else b(ops.FullOpIr, row, 1, x.dtype)
    return b(ops.LayerNormOpIr, x, gamma, beta and b.reshape(beta, row), match["epsilon"])


def _rms_norm(b: Builder, match: Match) -> TensorIr:
    return b(ops.RmsNormOpIr, match["x"], None, match["x"].shape[-1:], match["epsilon"])


_CENTRED = _X - Op(ops.MeanOpIr, _X, when=_is_along_rows)
_VARIANCE = _mean_square(_CENTRED) | Op(ops.VarOpIr, _X, when=lambda op: _is_along_rows(op) and op.correction == 0)
_STANDARD = _over_root(_CENTRED, _VARIANCE)
_SCALED = _STANDARD * _GAMMA | _over_root(_CENTRED * _GAMMA, _VARIANCE)

SPELLINGS = (
    Spelling(_VARIANCE, _SCALED + Tensor("beta") | _SCALED | _STANDARD, _layer_norm),
    Spelling(_mean_square(_X), _over_root(_X, _mean_square(_X)), _rms_norm),
)
