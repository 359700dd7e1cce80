"""Chains of elementwise ops, as the steps of a sink."""

from collections.abc import Mapping, Sequence

import ir
from ir import OpIr, Scalar, TensorIr
from ir.op import OP_CLASSES, schema_of
from runners.numba.compiler.program import Stage
from runners.numba.compiler.views import View
from runners.numba.formulas import FORMULAS
from runners.numba.loops import fill, number
from runners.numba.sink import Operand, Sink

FOLLOWERS = frozenset(
    {
        ir.BatchNormOpIr,
        ir.CastOpIr,
        ir.ClampOpIr,
        ir.GeluOpIr,
        *(OP_CLASSES[name] for name in FORMULAS if " " not in name),
    }
)
_EASY_POWERS = {0.5: "sqrt", -0.5: "rsqrt", -1: "reciprocal"}


def follows(op: OpIr) -> bool:
    """Whether ``op`` can be a step. One in half precision would have to round what it gives to the next."""
    if type(op) not in FOLLOWERS or any(tensor.dtype.is_half for tensor in op.inputs + op.outputs):
        return False
    if isinstance(op, ir.CastOpIr):  # LLVM leaves it open what a float out of an integer's range becomes.
        return not (op.x.dtype.is_float and op.dtype.is_integer)
    return not isinstance(op, ir.PowOpIr) or op.out.dtype.is_float


def chain(stage: Stage, ops: Sequence[OpIr], views: Mapping[int, View]) -> View:
    """The last op's result, in the memory order of the largest input."""
    source = max(views, key=lambda handle: (views[handle].size, sum(map(bool, views[handle].strides))))
    tensor = ops[-1].outputs[0]
    out = View.empty(tensor.shape, tensor.dtype.numpy, views[source].broadcast_to(tensor.shape).order)
    fill(stage, views[source], extended(stage, ops, views, source, Sink.into(out)))
    return out


def extended(stage: Stage, ops: Sequence[OpIr], views: Mapping[int, View], incoming: int, sink: Sink) -> Sink:
    """``sink`` with steps for ``ops``. What it gives so far is the value of the handle ``incoming``."""
    known: dict[int, Operand] = {**views, incoming: sink.latest}
    for op in ops:
        if isinstance(op, ir.BatchNormOpIr):
            sink = _normalised(stage, op, known[op.x.id], views, sink)
        else:
            sink = _with_step(op, known, sink)
        known[op.outputs[0].id] = sink.latest
    return sink


def _with_step(op: OpIr, known: Mapping[int, Operand], sink: Sink) -> Sink:
    dtype = (op.outputs[0] if isinstance(op, ir.WhereOpIr) else op.inputs[0]).dtype.numpy

    def operand(field: TensorIr | Scalar) -> Operand:
        return known[field.id] if isinstance(field, TensorIr) else number(field.value, dtype)

    match op:
        case ir.CastOpIr():
            return sink.then(f"cast {op.dtype}", operand(op.x))
        case ir.GeluOpIr():
            return sink.then(f"gelu {op.approximate}", operand(op.x))
        case ir.LeakyReluOpIr():
            return sink.then(op.name, operand(op.x), number(op.negative_slope, dtype))
        case ir.ClampOpIr():
            sink = sink.then("maximum", operand(op.x), operand(op.min or op.x))
            return sink if op.max is None else sink.then("minimum", sink.latest, operand(op.max))
        case ir.PowOpIr(rhs=Scalar(value=2 | 3 as power)):
            sink = sink.then("mul", operand(op.lhs), operand(op.lhs))
            return sink if power == 2 else sink.then("mul", sink.latest, operand(op.lhs))
        case ir.PowOpIr(rhs=Scalar(value=power)) if power in _EASY_POWERS:
            return sink.then(_EASY_POWERS[power], operand(op.lhs))
    return sink.then(op.name, *map(operand, schema_of(type(op)).operands(op)))


def _normalised(stage: Stage, op: ir.BatchNormOpIr, x: Operand, views: Mapping[int, View], sink: Sink) -> Sink:
    gamma, beta, mean, variance = (per_channel(views[tensor.id], op.x.ndim) for tensor in op.inputs[1:])
    sink = sink.then("sub", x, mean)
    return sink.then("mul", sink.latest, stage.once(_scale, gamma, variance, op.epsilon)).plus(beta)


def _scale(stage: Stage, gamma: View, variance: View, epsilon: float) -> View:
    sink = Sink.into(View.empty(gamma.shape, gamma.dtype)).plus(number(epsilon, gamma.dtype))
    fill(stage, variance, sink.then("sqrt", 1).then("div", gamma, 2))
    return sink.out


def per_channel(vector: View, ndim: int) -> View:
    """A vector, set to broadcast along the second of ``ndim`` axes."""
    return vector[(slice(None), *[None] * (ndim - 2))]
