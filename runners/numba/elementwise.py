"""Chains of elementwise ops, as the steps of an epilogue."""

import math
from collections.abc import Mapping, Sequence

import ir
from ir import DType, OpIr, Scalar, TensorIr
from ir.op import OP_CLASSES, schema_of
from ir.ops.check import broadcasts
from runners.numba.compiler.half import computed
from runners.numba.compiler.program import Builder
from runners.numba.compiler.views import View
from runners.numba.epilogue import Epilogue, Operand
from runners.numba.formulas import FORMULAS
from runners.numba.loops import fill, number

_WITH_OPTIONS = (
    ir.BatchNormOpIr,
    ir.CastOpIr,
    ir.ClampOpIr,
    ir.GeluOpIr,
    ir.PreluOpIr,
    ir.QuantizeOpIr,
    ir.DequantizeOpIr,
)
FUSIBLE = frozenset(_WITH_OPTIONS).union(OP_CLASSES[name] for name in FORMULAS if " " not in name)
_SPECIAL_POWERS = {0.5: "sqrt", -0.5: "rsqrt", -1: "reciprocal"}


def is_fusible(op: OpIr) -> bool:
    """Whether ``op`` can be a step."""
    if type(op) not in FUSIBLE:
        return False
    if isinstance(op, ir.CastOpIr):
        if op.dtype.is_half:  # By way of f32, an f64 would be rounded twice.
            return op.x.dtype is not DType.F64
        return not (op.x.dtype.is_float and op.dtype.is_integer)  # LLVM leaves that undefined outside the range.
    return not isinstance(op, ir.PowOpIr) or op.out.dtype.is_float


def chain(builder: Builder, ops: Sequence[OpIr], views: Mapping[int, View]) -> View:
    """The last op's result, in the memory order of the largest input."""
    # A constant loses a tie, so that a batch of one gets the same steps, and so the same code, as a larger one.
    ranks = {handle: (view.size, sum(map(bool, view.strides)), not view.is_constant) for handle, view in views.items()}
    tensor = ops[-1].outputs[0]
    whole = [handle for handle, view in views.items() if broadcasts(view.shape, tensor.shape)]  # Not one per channel.
    source = max(whole, key=ranks.__getitem__)
    out = View.empty(tensor.shape, tensor.dtype.numpy, views[source].broadcast_to(tensor.shape).order)
    fill(builder, views[source], _extended(builder, ops, views, source, Epilogue.into(out)))
    return out


def extended(
    builder: Builder, ops: Sequence[OpIr], views: Mapping[int, View], incoming: TensorIr, epilogue: Epilogue
) -> Epilogue:
    """``epilogue`` with steps for ``ops``. Its result so far is the value of ``incoming``."""
    epilogue = _rounded(epilogue, incoming) if ops else epilogue
    return _extended(builder, ops, views, incoming.id, epilogue)


def _extended(
    builder: Builder, ops: Sequence[OpIr], views: Mapping[int, View], incoming: int, epilogue: Epilogue
) -> Epilogue:
    known: dict[int, Operand] = {**views, incoming: epilogue.latest}
    for op in ops:
        if isinstance(op, ir.BatchNormOpIr):
            gamma, beta, mean, variance = (per_channel(views[tensor.id], op.x.ndim) for tensor in op.inputs[1:])
            scale = builder.once(_scale, gamma, variance, op.epsilon)
            epilogue = epilogue.then("sub", known[op.x.id], mean).and_then("multiply add", scale, beta)
        elif isinstance(op, ir.PreluOpIr):
            slope = per_channel(views[op.weight.id], op.x.ndim) if len(op.slope_shape) > 1 else known[op.weight.id]
            epilogue = epilogue.then("leaky_relu", known[op.x.id], slope)
        elif isinstance(op, ir.QuantizeOpIr | ir.DequantizeOpIr):
            epilogue = _with_quantization(op, known, epilogue)
        else:
            epilogue = _with_step(op, known, epilogue)
        if op is not ops[-1]:  # The store rounds the last one.
            epilogue = _rounded(epilogue, op.outputs[0])
        known[op.outputs[0].id] = epilogue.latest
    return epilogue


def _rounded(epilogue: Epilogue, result: TensorIr) -> Epilogue:
    """Steps work in f32, so one for an op in half precision must round its result for the next."""
    return epilogue.then(f"cast {result.dtype}", epilogue.latest) if result.dtype.is_half else epilogue


def _with_quantization(
    op: ir.QuantizeOpIr | ir.DequantizeOpIr, known: Mapping[int, Operand], epilogue: Epilogue
) -> Epilogue:
    def shifted(epilogue: Epilogue, formula: str) -> Epilogue:
        if op.zero_point is None:
            return epilogue
        return epilogue.then(as_float, known[op.zero_point.id]).then(formula, epilogue.latest, epilogue.latest + 1)

    as_float = f"cast {op.scale.dtype.compute}"
    if isinstance(op, ir.DequantizeOpIr):
        return shifted(epilogue.then(as_float, known[op.x.id]), "sub").and_then("mul", known[op.scale.id])
    steps = epilogue.then("div", known[op.x.id], known[op.scale.id]).and_then("round")
    return shifted(steps, "add").and_then(f"saturate {op.dtype}")


def _with_step(op: OpIr, known: Mapping[int, Operand], epilogue: Epilogue) -> Epilogue:
    dtype = (op.outputs[0] if isinstance(op, ir.WhereOpIr) else op.inputs[0]).dtype.compute.numpy

    def operand(field: TensorIr | Scalar) -> Operand:
        return known[field.id] if isinstance(field, TensorIr) else number(field.value, dtype)

    match op:
        case ir.CastOpIr():
            return epilogue.then(f"cast {op.dtype.compute}", operand(op.x))
        case ir.GeluOpIr():
            return epilogue.then(f"gelu {op.approximate}", operand(op.x))
        case ir.LeakyReluOpIr():
            return epilogue.then(op.name, operand(op.x), number(op.negative_slope, dtype))
        case ir.HardSigmoidOpIr():
            return epilogue.then(op.name, operand(op.x), number(op.alpha, dtype), number(op.beta, dtype))
        case ir.ClampOpIr():
            x = operand(op.x)
            for bound, for_any, for_number in ((op.min, "maximum", "at least"), (op.max, "minimum", "at most")):
                if bound is not None:
                    is_number = isinstance(bound, Scalar) and not math.isnan(bound.value)
                    epilogue = epilogue.then(for_number if is_number else for_any, x, operand(bound))
                    x = epilogue.latest
            return epilogue
        case ir.PowOpIr(rhs=Scalar(value=2 | 3 as power)):
            epilogue = epilogue.then("mul", operand(op.lhs), operand(op.lhs))
            return epilogue if power == 2 else epilogue.and_then("mul", operand(op.lhs))
        case ir.PowOpIr(rhs=Scalar(value=power)) if power in _SPECIAL_POWERS:
            return epilogue.then(_SPECIAL_POWERS[power], operand(op.lhs))
    return epilogue.then(op.name, *map(operand, schema_of(type(op)).operands(op)))


def _scale(builder: Builder, gamma: View, variance: View, epsilon: float) -> View:
    dtype = computed(gamma.dtype)
    epilogue = Epilogue.into(View.empty(gamma.shape, dtype)).plus(number(epsilon, dtype))
    fill(builder, variance, epilogue.then("sqrt", 1).then("div", gamma, 2))
    return epilogue.out


def per_channel(vector: View, ndim: int) -> View:
    """A vector, shaped to broadcast along the second of ``ndim`` axes."""
    return vector[(slice(None), *[None] * (ndim - 2))]
