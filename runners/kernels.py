"""Calling a kernel: from a step's flat values to the op's fields, and back."""

import types
from collections.abc import Callable
from typing import Any, TypeAlias

from ir import OpIr, Scalar, TensorIr
from ir.op import schema_of
from ir.schema import Schema

Kernel: TypeAlias = Callable[..., Any]


def bound(kernel: Kernel, op: OpIr) -> Callable[..., Any]:
    """``kernel`` as a function from the values of ``op.inputs`` to those of ``op.outputs``."""
    schema = schema_of(type(op))
    if len(op.inputs) == schema.plain_arity:
        return types.MethodType(kernel, op)  # As a partial would, at half the cost.
    return _adapted(kernel, op, schema)


def _adapted(kernel: Kernel, op: OpIr, schema: Schema) -> Callable[..., Any]:
    operands = schema.operands(op)

    def call(*values: Any, **options: Any) -> Any:
        given = iter(values)
        result = kernel(op, *[_argument(operand, given) for operand in operands], **options)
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
