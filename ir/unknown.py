"""Ops that a stream names and that are not installed. The stream can still be read and saved."""

import typing
from typing import Any

import attrs

from ir.dim import Dim
from ir.errors import FormatError
from ir.op import OpIr, schema_of
from ir.origin import Origin
from ir.schema import OptionalOutput, Outputs, Role
from ir.tensor import Scalar, TensorIr

_HINTS: dict[Role, Any] = {
    Role.INPUT: TensorIr | Scalar | None,
    Role.INPUTS: tuple[TensorIr, ...],
    Role.OPTION: Any,
    Role.OUTPUT: OptionalOutput,
    Role.OUTPUTS: Outputs,
}
_MAX_CLASSES, _MAX_FIELDS, _MAX_NAME = 1024, 64, 128

_classes: dict[object, type["Unknown"]] = {}


class Unknown(OpIr):
    """An op with no shape inference, whose outputs are as its stream declares. No runner supports it."""

    @property
    def flops(self) -> int:
        return 0

    def __reduce__(self) -> tuple[Any, ...]:
        """Its class has no name that could be imported, so a pickle says how to recreate the class."""
        schema = schema_of(type(self))
        fields = [(field.name, field.role) for field in schema.fields]
        return _restored, (self.name, fields, schema.values(self), self.origin)


@attrs.frozen
class StandIn(Unknown):
    """An op of PyTorch that has no rule, under PyTorch's name. A replay gives ``results``, which PyTorch computed."""

    operands: tuple[TensorIr, ...]
    results: tuple[TensorIr, ...]
    outs: Outputs

    def __attrs_post_init__(self) -> None:
        if list(map(str, self.results)) != list(map(str, self.outs)):
            raise FormatError(f"the outputs of {self.name} do not have the types of its recorded results")


_STAND_IN_FIELDS = [("operands", Role.INPUTS), ("results", Role.INPUTS), ("outs", Role.OUTPUTS)]


def stand_in_class(name: str) -> type[StandIn]:
    return typing.cast(type[StandIn], unknown_class(name[:_MAX_NAME], _STAND_IN_FIELDS))


def _restored(name: str, fields: list[tuple[str, Role]], values: tuple[Any, ...], origin: Origin | None) -> Unknown:
    return unknown_class(name, fields)(*values, origin=origin)


def unknown_class(name: str, fields: list[tuple[str, Role]]) -> type[Unknown]:
    key = (name, tuple(fields))
    if key not in _classes:
        texts = [name, *(field for field, _ in fields)]
        if len(fields) > _MAX_FIELDS or not all(type(text) is str and len(text) <= _MAX_NAME for text in texts):
            raise FormatError(f"the unknown op {name!r:.80} has too many fields, or names that are too long")
        if len(_classes) >= _MAX_CLASSES:
            raise FormatError(f"it has the unknown op {name!r}, and there have been too many of those")
        _classes[key] = _new_class(name, fields)
    return _classes[key]


def _new_class(name: str, fields: list[tuple[str, Role]]) -> type[Unknown]:
    if fields == _STAND_IN_FIELDS:
        return type("StandIn", (StandIn,), {"name": name})
    # attrs writes code from attributes' names, so the stream's own names go only in their metadata.
    hints = {f"field{index}": _HINTS[role] for index, (_, role) in enumerate(fields)}
    body = {slot: attrs.field(metadata={"name": field}) for slot, (field, _) in zip(hints, fields, strict=True)}
    return attrs.frozen(type("Unknown", (Unknown,), {"__annotations__": hints, "name": name, **body}))


def plain(value: Any, depth: int = 0) -> Any:
    """An unknown op's option. It must be of a type that can be printed, compared and stored."""
    if type(value) is tuple and depth < 8:
        return tuple([plain(item, depth + 1) for item in value])
    if value is None or type(value) in (bool, int, float, str, Dim):
        return value
    raise FormatError(f"an option is {value!r:.80}, which is not a number, a string or a list of them")
