"""A kernel with its traits, and the adapters that turn it into a function of an op's input values."""

import types
from collections.abc import Callable, Container
from typing import Any, TypeAlias

import attrs
import numpy as np

from ir import DType, OpIr, Scalar, TensorIr
from ir.op import schema_of
from runners.errors import ExecutionError

KernelFunction: TypeAlias = Callable[..., Any]
"""Takes an op, then its inputs in field order."""
Call: TypeAlias = Callable[..., Any]
"""Takes the values of ``op.inputs``. It returns a value if the op has one output, and else a sequence of them."""


@attrs.frozen(eq=False)
class Kernel:
    """A function that runs ops, and what it promises.

    Attributes:
        built_in: It is trusted: its results are not checked, and passes may fuse its ops or repack their weights.
        allocates: Its results share no memory with anything else, so a plan may write over them.
        in_place: It takes a keyword ``out``, one of its inputs, and may write its result there.
        widens: It gets f32 in place of f16 and bf16, and its results are rounded.
    """

    function: KernelFunction
    built_in: bool = False
    allocates: bool = False
    in_place: bool = False
    widens: bool = False


def widened(call: Call, op: OpIr, cast: Callable[[Any, DType], Any], unread: Container[int] = ()) -> Call:
    """``call``, given f32 in place of f16 and bf16, with its results cast to the dtypes of the op's outputs.

    Args:
        unread: The handles of inputs that ``call`` does not look at, and which so need no cast.
    """
    is_half, outputs = [tensor.dtype.is_half and tensor.id not in unread for tensor in op.inputs], op.outputs

    def run(*values: Any) -> Any:
        result = call(*[cast(value, DType.F32) if half else value for value, half in zip(values, is_half, strict=True)])
        if len(outputs) == 1:
            return cast(result, outputs[0].dtype)
        return [cast(value, out.dtype) for value, out in zip(result, outputs, strict=True)]

    return run


def guarded(call: Call, op: OpIr, check: Callable[[Any, TensorIr], Any]) -> Call:
    """A user's ``call``, which gets NumPy arrays read-only, and whose results are checked."""

    def run(*values: Any, **options: Any) -> Any:
        result = call(*map(_read_only, values), **options)
        results = [value for value in result if value is not None] if isinstance(result, tuple | list) else [result]
        if len(results) != len(op.outputs):
            raise ExecutionError(f"its kernel returned {len(results)} values, not {len(op.outputs)}")
        results = list(map(check, results, op.outputs))
        return results[0] if len(results) == 1 else results

    return run


def _read_only(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = np.asarray(value).view()
        value.flags.writeable = False
    return value


def adapted(function: KernelFunction, op: OpIr) -> Call:
    """``function`` for this op, with its flat input values sorted into the op's fields."""
    schema = schema_of(type(op))
    if len(op.inputs) == schema.plain_arity:
        return types.MethodType(function, op)
    operands = schema.operands(op)

    def call(*values: Any, **options: Any) -> Any:
        given = iter(values)
        result = function(op, *[_argument(operand, given) for operand in operands], **options)
        if schema.single_output or not isinstance(result, tuple | list):
            return result
        present = [value for value in result if value is not None]
        return present[0] if len(present) == 1 else present

    return call


def _argument(operand: Any, given: Any) -> Any:
    if type(operand) is TensorIr:
        return next(given)
    if type(operand) is Scalar:
        return operand.value
    return None if operand is None else [next(given) for _ in operand]
