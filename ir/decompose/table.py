"""The table of decompositions, and their application."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

from ir import ops
from ir.builder import Builder
from ir.op import OP_CLASSES, OpIr, schema_of
from ir.ops.random import Draw
from ir.ops.shape import Movement
from ir.tensor import TensorIr
from ir.unknown import Unknown

Rule: TypeAlias = Callable[[Builder, Any], TensorIr | Sequence[TensorIr]]
R = TypeVar("R", bound=Rule)

RULES: dict[type[OpIr], Rule] = {}


def rule(*families: type[OpIr]) -> Callable[[R], R]:
    """Registers a function that builds the outputs of these ops, or of all ops in these families."""

    def register(function: R) -> R:
        RULES.update({op_class: function for op_class in OP_CLASSES.values() if issubclass(op_class, families)})
        return function

    return register


def decompose(op: OpIr) -> list[OpIr] | None:
    """Simpler ops that read the inputs of ``op`` and make its outputs, or None. Half precision is done in f32."""
    function = RULES.get(type(op))
    if function is None:
        return None
    build = Builder(op.origin)
    wide = _in_f32(build, op) if _computes_in_half(op) and not isinstance(op, Movement) else op
    results = function(build, wide)
    return _finished(build, op, [results] if isinstance(results, TensorIr) else results)


def widened(op: OpIr) -> list[OpIr] | None:
    """A half-precision op as the same op in f32 between casts, or None if it is not one."""
    if not _computes_in_half(op) or isinstance(op, ops.CastOpIr | Draw | Unknown):
        return None
    build = Builder(op.origin)
    wide = _in_f32(build, op)
    return _finished(build, op, build.many(type(op), *schema_of(type(op)).arguments(wide)))


def _computes_in_half(op: OpIr) -> bool:
    return any(tensor.dtype.is_half for tensor in op.inputs)


def _in_f32(build: Builder, op: OpIr) -> OpIr:
    """``op`` on casts of its inputs. It is not added, and its outputs serve for their shapes and dtypes alone."""
    wide = {tensor.id: build.cast(tensor, tensor.dtype.compute) for tensor in dict.fromkeys(op.inputs)}
    return op.rewired(lambda tensor: wide.get(tensor.id) or TensorIr(tensor.id, tensor.shape, tensor.dtype.compute))


def _finished(build: Builder, op: OpIr, results: Sequence[TensorIr]) -> list[OpIr]:
    """The built ops, with ``results`` under the handles of the op's outputs."""
    renamed: dict[int, TensorIr] = {}
    for result, out in zip(results, op.outputs, strict=True):
        result = build.cast(result, out.dtype)
        if result in op.inputs or result.id in renamed:
            result = build(ops.ReshapeOpIr, result, result.shape)
        assert result.shape == out.shape, f"the decomposition of {op.name} gives {result}, not {out}"
        renamed[result.id] = out
    return [step.rewired(lambda tensor: renamed.get(tensor.id, tensor)) for step in build.ops]
