"""Chains of elementwise ops, as the steps of an epilogue."""

from collections.abc import Mapping, Sequence

import ir
from ir import OpIr, Scalar, TensorIr
from ir.op import OP_CLASSES, schema_of
from ir.ops.check import broadcasts
from runners.numba.compiler.program import Builder
from runners.numba.compiler.views import View
from runners.numba.epilogue import Epilogue, Operand
from runners.numba.formulas import FORMULAS
from runners.numba.loops import fill, number

FUSIBLE = frozenset({ir.BatchNormOpIr, ir.CastOpIr, ir.ClampOpIr, ir.GeluOpIr, ir.PreluOpIr}).union(
    OP_CLASSES[name] for name in FORMULAS if " " not in name
)
_SPECIAL_POWERS = {0.5: "sqrt", -0.5: "rsqrt", -1: "reciprocal"}


def is_fusible(op: OpIr) -> bool:
    """Whether ``op`` can be a step. One in half precision would have to round its result for the next."""
    if type(op) not in FUSIBLE or any(tensor.dtype.is_half for tensor in op.inputs + op.outputs):
        return False
    if isinstance(op, ir.CastOpIr):  # LLVM leaves the cast of a float outside the integer's range undefined.
        return not (op.x.dtype.is_float and op.dtype.is_integer)
    return not isinstance(op, ir.PowOpIr) or op.out.dtype.is_float


def chain(builder: Builder, ops: Sequence[OpIr], views: Mapping[int, View]) -> View:
    """The last op's result, in the memory order of the largest input."""
    # A constant loses a tie, so that a batch of one gets the same steps, and so the same code, as a larger one.
    ranks = {handle: (view.size, sum(map(bool, view.strides)), not view.is_constant) for handle, view in views.items()}
    tensor = ops[-1].outputs[0]
    whole = [handle for handle, view in views.items() if broadcasts(view.shape, tensor.shape)]  # Not one per channel.
    source = max(whole, key=ranks.__getitem__)
    out = View.empty(tensor.shape, tensor.dtype.numpy, views[source].broadcast_to(tensor.shape).order)
    fill(builder, views[source], extended(builder, ops, views, source, Epilogue.into(out)))
    return out


def extended(
    builder: Builder, ops: Sequence[OpIr], views: Mapping[int, View], incoming: int, epilogue: Epilogue
) -> Epilogue:
    """``epilogue`` with steps for ``ops``. Its result so far is the value of the handle ``incoming``."""
    known: dict[int, Operand] = {**views, incoming: epilogue.latest}
    for op in ops:
        if isinstance(op, ir.BatchNormOpIr):
            gamma, beta, mean, variance = (per_channel(views[tensor.id], op.x.ndim) for tensor in op.inputs[1:])
            scale = builder.once(_scale, gamma, variance, op.epsilon)
            epilogue = epilogue.then("sub", known[op.x.id], mean)
            epilogue = epilogue.then("mul", epilogue.latest, scale).plus(beta)
        elif isinstance(op, ir.PreluOpIr):
            slope = per_channel(views[op.weight.id], op.x.ndim) if len(op.slope_shape) > 1 else known[op.weight.id]
            epilogue = epilogue.then("leaky_relu", known[op.x.id], slope)
        else:
            epilogue = _with_step(op, known, epilogue)
        known[op.outputs[0].id] = epilogue.latest
    return epilogue


def _with_step(op: OpIr, known: Mapping[int, Operand], epilogue: Epilogue) -> Epilogue:
    dtype = (op.outputs[0] if isinstance(op, ir.WhereOpIr) else op.inputs[0]).dtype.numpy

    def operand(field: TensorIr | Scalar) -> Operand:
        return known[field.id] if isinstance(field, TensorIr) else number(field.value, dtype)

    match op:
        case ir.CastOpIr():
            return epilogue.then(f"cast {op.dtype}", operand(op.x))
        case ir.GeluOpIr():
            return epilogue.then(f"gelu {op.approximate}", operand(op.x))
        case ir.LeakyReluOpIr():
            return epilogue.then(op.name, operand(op.x), number(op.negative_slope, dtype))
        case ir.HardSigmoidOpIr():
            return epilogue.then(op.name, operand(op.x), number(op.alpha, dtype), number(op.beta, dtype))
        case ir.ClampOpIr():
            epilogue = epilogue.then("maximum", operand(op.x), operand(op.min or op.x))
            return epilogue if op.max is None else epilogue.then("minimum", epilogue.latest, operand(op.max))
        case ir.PowOpIr(rhs=Scalar(value=2 | 3 as power)):
            epilogue = epilogue.then("mul", operand(op.lhs), operand(op.lhs))
            return epilogue if power == 2 else epilogue.then("mul", epilogue.latest, operand(op.lhs))
        case ir.PowOpIr(rhs=Scalar(value=power)) if power in _SPECIAL_POWERS:
            return epilogue.then(_SPECIAL_POWERS[power], operand(op.lhs))
    return epilogue.then(op.name, *map(operand, schema_of(type(op)).operands(op)))


def _scale(builder: Builder, gamma: View, variance: View, epsilon: float) -> View:
    epilogue = Epilogue.into(View.empty(gamma.shape, gamma.dtype)).plus(number(epsilon, gamma.dtype))
    fill(builder, variance, epilogue.then("sqrt", 1).then("div", gamma, 2))
    return epilogue.out


def per_channel(vector: View, ndim: int) -> View:
    """A vector, shaped to broadcast along the second of ``ndim`` axes."""
    return vector[(slice(None), *[None] * (ndim - 2))]
