"""The spellings of GELU, SiLU and log-softmax."""

import math

from ir import ops
from ir.builder import Builder
from ir.ops.reduction import Reduction
from ir.passes.patterns import Match, Op, Pattern, Spelling, Tensor, product
from ir.tensor import TensorIr

_X = Tensor("x")


def _gelu(step: Pattern, approximate: str) -> Spelling:
    """``step`` goes from -1 to 1."""
    twice = step + 1
    whole = product(_X, twice, 0.5) | _X * twice / 2 | _X / 2 * twice | _X * (twice / 2 | step * 0.5 + 0.5)
    return Spelling(step, whole, lambda b, match: b(ops.GeluOpIr, match["x"], approximate))


def _is_along_one_axis(op: Reduction) -> bool:
    return op.keepdim and len(op.dim) == 1


def _log_softmax(b: Builder, match: Match) -> TensorIr | None:
    """Computed step by step, a log-probability near zero is rounded to zero."""
    axes = {op.dim[0] for op in match.ops if isinstance(op, Reduction)}
    return b(ops.LogSoftmaxOpIr, match["x"], *axes) if len(axes) == 1 else None


_SLOPE, _CUBIC = math.sqrt(2 / math.pi), 0.044715
_ERF = Op(ops.ErfOpIr, _X / math.sqrt(2) | _X * math.sqrt(0.5))
_TANH = Op(
    ops.TanhOpIr,
    _SLOPE * (_X + (_CUBIC * _X**3 | product(_CUBIC, _X, _X, _X))) | product(_SLOPE, _X, 1 + product(_CUBIC, _X, _X)),
)
_SIGMOID = Op(ops.SigmoidOpIr, _X)
_SHIFTED = _X - Op(ops.MaxOpIr, _X, when=_is_along_one_axis)
_LOG_SUM = Op(ops.LogOpIr, Op(ops.SumOpIr, Op(ops.ExpOpIr, _SHIFTED), when=_is_along_one_axis))

SPELLINGS = (
    _gelu(_ERF, "none"),
    _gelu(_TANH, "tanh"),
    Spelling(_SIGMOID, _X * _SIGMOID, lambda b, match: b(ops.SiluOpIr, match["x"])),
    Spelling(_LOG_SUM, _SHIFTED - _LOG_SUM, _log_softmax, in_half=True),
)
