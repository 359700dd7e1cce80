"""The table of decompositions, and the widening of half precision."""

from collections.abc import Callable, Sequence
from typing import Any

from ir import ops
from ir.builder import Builder
from ir.dim import differ, same
from ir.errors import InvalidOpError
from ir.op import OpIr, schema_of
from ir.ops.random import RandomTensor
from ir.ops.shape import Movement
from ir.rules import F, RuleTable, is_built_in
from ir.tensor import TensorIr
from ir.unknown import StandIn, Unknown

DECOMPOSITIONS = RuleTable("decomposition")


def decomposition(*op_classes: type[OpIr]) -> Callable[[F], F]:
    """A decorator that registers how to compute these ops with other ops.

    The function takes ``build`` and the op, and returns a handle for each of the op's outputs.
    ``build(op_class, *arguments)`` adds an op, given the arguments of its ``create`` without ``new``, and returns its
    output; ``build.many`` returns all of its outputs. An op on f16 or bf16 is passed with f32 handles.
    """
    return DECOMPOSITIONS.register(*op_classes)


def decompose(op: OpIr, _parents: tuple[OpIr, ...] = ()) -> list[OpIr] | None:
    """Simpler ops that read the inputs of ``op`` and make its outputs, or None. Half precision is computed in f32."""
    if isinstance(op, StandIn):
        return _finished(Builder(op.origin), op, op.results)
    if type(op) not in DECOMPOSITIONS:
        return None
    build = Builder(op.origin)
    wide = _in_f32(build, op) if _has_half_input(op) and not isinstance(op, Movement) else op
    returned = DECOMPOSITIONS.call(op, build, wide)
    results = [one for one in returned if one is not None] if isinstance(returned, tuple | list) else [returned]
    if not is_built_in(type(op)):
        _check_results(op, wide, build.ops, results)
        _check_no_cycle((*_parents, op), build.ops)
    return _finished(build, op, results)


def widened(op: OpIr) -> list[OpIr] | None:
    """A half-precision op as the same op in f32 between casts. None for any other, or if it has no f32 form."""
    if not _has_half_input(op) or isinstance(op, ops.CastOpIr | RandomTensor | Unknown):
        return None
    build = Builder(op.origin)
    try:
        results = build.many(type(op), *schema_of(type(op)).arguments(_in_f32(build, op)))
    except InvalidOpError:  # A user's op may take half types only.
        return None
    return _finished(build, op, results)


def _has_half_input(op: OpIr) -> bool:
    return any(tensor.dtype.is_half for tensor in op.inputs)


def _in_f32(build: Builder, op: OpIr) -> OpIr:
    """``op`` on casts of its inputs. It is not added to ``build``: its outputs only give shapes and dtypes."""
    wide = {tensor.id: build.cast(tensor, tensor.dtype.compute) for tensor in dict.fromkeys(op.inputs)}
    return op.rewired(lambda tensor: wide.get(tensor.id) or TensorIr(tensor.id, tensor.shape, tensor.dtype.compute))


def _check_results(op: OpIr, wide: OpIr, steps: Sequence[OpIr], results: Sequence[Any]) -> None:
    if len(results) != len(op.outputs):
        raise op.invalid(f"its decomposition returned {len(results)} results, not {len(op.outputs)}")
    for result, out, wanted in zip(results, op.outputs, wide.outputs, strict=True):
        if type(result) is not TensorIr:
            raise op.invalid(f"its decomposition returned a {type(result).__name__}, not a handle from build")
        if differ(result.shape, out.shape) or result.dtype not in (out.dtype, wanted.dtype):
            raise op.invalid(f"its decomposition returned {result}, not {wanted}")
    defined = {*op.inputs, *(out for step in steps for out in step.outputs)}
    for tensor in (*results, *(tensor for step in steps for tensor in step.inputs)):
        if tensor not in defined:
            raise op.invalid(f"its decomposition uses a {tensor} that is neither an input of the op nor from build")


def _check_no_cycle(path: tuple[OpIr, ...], steps: Sequence[OpIr]) -> None:
    """``steps`` is the decomposition of the last op of ``path``, and each op there is part of the one before."""
    for step in steps:
        if type(step) in map(type, path):
            cycle = " -> ".join(op.name for op in (*path, step))
            raise step.invalid(f"its decomposition leads back to the op itself: {cycle}")
        if not is_built_in(type(step)):
            decompose(step, path)


def _finished(build: Builder, op: OpIr, results: Sequence[TensorIr]) -> list[OpIr]:
    """The built ops, with ``results`` under the handles of the op's outputs."""
    renamed: dict[int, TensorIr] = {}
    for result, out in zip(results, op.outputs, strict=True):
        result = build.cast(result, out.dtype)
        assert not differ(result.shape, out.shape), f"the decomposition of {op.name} gives {result}, not {out}"
        if not same(result.shape, out.shape):  # Other expressions for the same named sizes.
            result = build(ops.ExpandOpIr, result, out.shape)
        elif result in op.inputs or result.id in renamed:
            result = build(ops.ReshapeOpIr, result, out.shape)
        renamed[result.id] = out
    return [step.rewired(lambda tensor: renamed.get(tensor.id, tensor)) for step in build.ops]
