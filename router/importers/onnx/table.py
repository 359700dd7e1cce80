"""The table of rules for ONNX ops, and the functions that those rules share.

A rule gets the node, then its inputs by position and its attributes by name, so an attribute that a rule cannot take
is refused. It returns a value, or a tuple of them. A value is a tensor, or a list of tensors for a sequence.
The name of an op of another domain begins with that, as in ``com.microsoft.Gelu``.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import attrs
import numpy as np
import onnx

from ir import DType, InvalidOpError
from ir.dim import dims_in
from ir.dtype import Array
from router.importers.onnx.folding import FoldingCapture
from router.importers.rules import Refusal, RuleTable, plain
from router.tensor import Tensor, active_capture

Ints = Tensor | Sequence[int]
"""Integers that are an input in some opsets and an attribute in others."""

RULES = RuleTable()
rule = RULES.register

_DTYPES = {int(onnx.helper.np_dtype_to_tensor_dtype(dtype.numpy)): dtype for dtype in DType}


@attrs.frozen
class Node:
    """What a rule may need besides inputs and attributes. An unused output has an empty name."""

    opset: int
    outputs: Sequence[str]

    def wants(self, output: int) -> bool:
        return any(self.outputs[output : output + 1])


class NeedsNumbers(Refusal):
    def __init__(self, message: str, names: Sequence[str]) -> None:
        super().__init__(message)
        self.names = names


def direct(**functions: Callable[..., Any]) -> None:
    """Registers ops that have no attributes, each as a function of its inputs alone."""
    for name, function in functions.items():
        RULES[name] = plain(function)


def dtype_of(code: int) -> DType:
    if code not in _DTYPES:
        known = code in onnx.TensorProto.DataType.values()
        raise Refusal(f"there is no dtype for {onnx.TensorProto.DataType.Name(code).lower() if known else code}")
    return _DTYPES[code]


def recorder() -> FoldingCapture:
    found = active_capture.recorder
    assert isinstance(found, FoldingCapture)
    return found


def static(value: Any, what: str) -> Array:
    """The value of an operand that must be known at import."""
    if not isinstance(value, Tensor):
        return np.asarray(value)
    if recorder().knows(value):
        return recorder().value(value)
    if names := recorder().deciding_sizes(value):
        raise needs_numbers(f"its {what}", names)
    raise Refusal(f"its {what} must be constant, but the model's inputs decide it")


def needs_numbers(subject: str, names: Iterable[str]) -> Refusal:
    """The refusal of something that cannot be done with these named sizes."""
    names = list(names)
    listed = " and ".join(map(repr, names))
    is_open = recorder().input_dims.keys() & names
    advice = "; fix or narrow that with shapes= or --shape" if is_open else ", which the data decides"
    return NeedsNumbers(f"{subject} depends on the size {listed}{advice}", names)


def without(**operands: object) -> None:
    """Refuses a node that has any of these inputs or attributes. One that it lacks is None, or 0."""
    for name, value in operands.items():
        if isinstance(value, Tensor) or value:
            raise Refusal(f"the {'input' if isinstance(value, Tensor) else 'attribute'} {name} is not supported")


def numbers(value: Any, what: str) -> list[Any]:
    """The elements of an operand that must be known at import, though they may be named sizes."""
    follows = isinstance(value, Tensor) and recorder().follows(value)
    return list((recorder().sizes(value) if follows else static(value, what)).ravel().tolist())


def ints(value: Ints | int | None, what: str) -> list[int]:
    return [] if value is None else [one if dims_in(one) else int(one) for one in numbers(value, what)]


def integer(value: Tensor | int, what: str) -> int:
    (number,) = ints(value, what)
    return number


def fixed(size: int, what: str) -> int:
    """A size that must be a number, as where it counts the steps to unroll."""
    if names := dims_in(size):
        raise needs_numbers(f"its {what}", names)
    return size


def number_or_tensor(x: Tensor) -> Any:
    """An unnamed 0-d constant or size as a number, which becomes a scalar operand. Any other tensor as it is."""
    number = None if x.shape or x.name is not None else recorder().number(x)
    return x if number is None else number


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise InvalidOpError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def constant(data: Any, dtype: DType | None = None) -> Tensor:
    return recorder().tensor(data, dtype)


def along(vector: Any, axis: int, rank: int) -> Any:
    """A vector, shaped to broadcast along one axis."""
    return vector.reshape((-1,) + (1,) * (rank - axis - 1))
