"""The table of rules, each of which records one ONNX op as ours, and what rules share.

A rule gets the node, then its inputs by position and its attributes by name, so an attribute that a rule does not name
is refused. It gives a value, or a tuple of them. A value is a tensor, or a list of tensors for a sequence.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import attrs
import numpy as np
import onnx

from ir import DType, InvalidOpError
from ir.dtype import Array
from ir.tree import map_leaves
from router import ops
from router.importers.onnx.folding import FoldingCapture
from router.shorthands import cast, wide
from router.tensor import Tensor, active_capture

Rule = TypeVar("Rule", bound=Callable[..., Any])
Ints = Tensor | Sequence[int]
"""Whole numbers that are an input in some opsets and an attribute in others."""

RULES: dict[str, Callable[..., Any]] = {}

_DTYPES = {int(onnx.helper.np_dtype_to_tensor_dtype(dtype.numpy)): dtype for dtype in DType}


class Refusal(Exception):
    """Why one node cannot be imported."""


@attrs.frozen
class Node:
    """What a rule may need beside inputs and attributes. An output that nobody wants has no name."""

    opset: int
    outputs: Sequence[str]

    def wants(self, output: int) -> bool:
        return any(self.outputs[output : output + 1])


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def direct(**functions: Callable[..., Any]) -> None:
    """Registers ops that have no attributes, and mean what these functions of their inputs do."""
    for name, function in functions.items():
        RULES[name] = _without_node(function)


def _without_node(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda _node, *inputs: function(*inputs)


def dtype_of(code: int) -> DType:
    if code not in _DTYPES:
        known = code in onnx.TensorProto.DataType.values()
        raise Refusal(f"there is no dtype for {onnx.TensorProto.DataType.Name(code).lower() if known else code}")
    return _DTYPES[code]


def capture() -> FoldingCapture:
    found = active_capture.recorder
    assert isinstance(found, FoldingCapture)
    return found


def static(value: Any, what: str) -> Array:
    """The value of an operand that must be known at import."""
    if not isinstance(value, Tensor):
        return np.asarray(value)
    if not capture().knows(value):
        raise Refusal(f"its {what} must be constant, but the model's inputs decide it")
    return capture().value(value)


def ints(value: Ints | int | None, what: str) -> list[int]:
    return [] if value is None else [int(one) for one in static(value, what).ravel()]


def integer(value: Tensor | int, what: str) -> int:
    return int(static(value, what).item())


def number_or_tensor(x: Tensor) -> Any:
    """A constant with no axes as a number, which an op holds in itself. A named one stays a tensor."""
    return capture().value(x).item() if not x.shape and x.name is None and capture().knows(x) else x


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise InvalidOpError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def constant(data: Any, dtype: DType | None = None) -> Tensor:
    return capture().tensor(data, dtype)


def along(vector: Any, axis: int, rank: int) -> Any:
    """A vector, shaped to broadcast along one axis."""
    return vector.reshape((-1,) + (1,) * (rank - axis - 1))


def widened(function: Rule) -> Rule:
    """A function of several steps, computed in f32 for the half types and rounded once, to its first tensor's dtype."""

    @functools.wraps(function)
    def in_f32(*arguments: Any, **attributes: Any) -> Any:
        dtype = next(one.dtype for one in arguments if isinstance(one, Tensor))
        if not dtype.is_half:
            return function(*arguments, **attributes)
        return map_leaves(lambda out: cast(out, dtype), function(*map(wide, arguments), **attributes))

    return in_f32  # type: ignore[return-value]


def permute(x: Tensor, order: Sequence[int]) -> Tensor:
    return x if list(order) == list(range(x.ndim)) else ops.permute(x, tuple(order))


def cut(x: Tensor, axis: int, cells: slice | int) -> Tensor:
    """``x`` with a subscript on one axis."""
    return x[(slice(None),) * axis + (cells,)]
