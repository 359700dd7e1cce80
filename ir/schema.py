"""Reads an op class's fields, so that codec, printer, verifier and passes need no code of their own for any op."""

import enum
import operator
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, TypeAlias

import attrs

from ir.tensor import Scalar, TensorIr


class Role(enum.StrEnum):
    """Whether a field is an input, an option or an output."""

    INPUT = "input"
    INPUTS = "inputs"
    OPTION = "option"
    OUTPUT = "output"
    OUTPUTS = "outputs"


Output: TypeAlias = Annotated[TensorIr, Role.OUTPUT]
OptionalOutput: TypeAlias = Annotated[TensorIr | None, Role.OUTPUT]
Outputs: TypeAlias = Annotated[tuple[TensorIr, ...], Role.OUTPUTS]

READS = (Role.INPUT, Role.INPUTS)
WRITES = (Role.OUTPUT, Role.OUTPUTS)
LISTS = (Role.INPUTS, Role.OUTPUTS)


@attrs.frozen
class Default:
    """Marks an option's default. The printer omits it, and a stream without the field gets it."""

    value: Any


@attrs.frozen
class Field:
    """One value of an op. Each member of an options class counts as a field, in the ``group`` that holds it."""

    name: str
    role: Role
    default: Any = attrs.NOTHING
    group: str | None = None


class Schema:
    """The fields of one op class, with fast getters."""

    def __init__(self, op_class: type[Any]) -> None:
        hints = typing.get_type_hints(op_class, include_extras=True)
        declared = [field for field in attrs.fields(op_class) if field.name != "origin"]
        self.roles = {field.name: _role(hints[field.name]) for field in declared}
        self.groups = {
            name: hints[name]
            for name, role in self.roles.items()
            if role is Role.OPTION and attrs.has(hints[name]) and hints[name] is not Scalar
        }
        fields, paths = [], []
        for field in declared:
            if field.name in self.groups:
                members = attrs.fields(self.groups[field.name])
                paths += [f"{field.name}.{member.name}" for member in members]
                fields += [Field(member.name, Role.OPTION, member.default, field.name) for member in members]
            else:
                paths.append(field.name)
                marks = getattr(hints[field.name], "__metadata__", ())
                default = next((mark.value for mark in marks if isinstance(mark, Default)), field.default)
                fields.append(Field(field.metadata.get("name", field.name), self.roles[field.name], default))
        self.fields = tuple(fields)

        self.values = _getter(paths)
        self.declared = _getter(list(self.roles))
        self.operands = _getter([name for name, role in self.roles.items() if role in READS])
        self.operands_and_outputs = _getter([name for name, role in self.roles.items() if role is not Role.OPTION])
        self.options = _getter([name for name, hint in hints.items() if name in self.roles and _may_hold_size(hint)])
        """The options, and the operands that may be numbers."""
        self.inputs, self.outputs = (
            _tensor_getter({name: hints[name] for name, role in self.roles.items() if role in roles})
            for roles in (READS, WRITES)
        )
        self.parameters = [name for name, role in self.roles.items() if role not in WRITES]
        self.arguments = _getter(self.parameters)
        written = [role for role in self.roles.values() if role in WRITES]
        self.single_output = written == [Role.OUTPUT]
        read = [role for role in self.roles.values() if role in READS]
        self.plain_arity = len(read) if self.single_output and Role.INPUTS not in read else None
        """How many inputs an op has if each operand is one tensor, and it has one output."""

    def arguments_from(self, values: Mapping[str, Any]) -> list[Any]:
        """The arguments of ``create``, from a value for each of ``fields``."""
        return [
            self.groups[name](**{field.name: values[field.name] for field in self.fields if field.group == name})
            if name in self.groups
            else values[name]
            for name in self.parameters
        ]


def _role(hint: Any) -> Role:
    for role in getattr(hint, "__metadata__", ()):
        if isinstance(role, Role):
            return role
    if hint is TensorIr or TensorIr in typing.get_args(hint):
        return Role.INPUTS if typing.get_origin(hint) is tuple else Role.INPUT
    return Role.OPTION


def _may_hold_size(hint: Any) -> bool:
    return _role(hint) is Role.OPTION or Scalar in typing.get_args(hint)


def _tensor_getter(hints: dict[str, Any]) -> Callable[[Any], tuple[TensorIr, ...]]:
    """Gets the tensors in some fields, with no more filtering than the fields' types call for."""
    get = _getter(list(hints))
    if all(hint in (TensorIr, Output) for hint in hints.values()):
        return get
    if any(_role(hint) in LISTS for hint in hints.values()):
        return lambda op: tuple(
            [one for many in get(op) for one in (many if type(many) is tuple else (many,)) if type(one) is TensorIr]
        )

    def present(op: Any) -> tuple[TensorIr, ...]:
        values = get(op)
        for value in values:
            if type(value) is not TensorIr:
                return tuple([value for value in values if type(value) is TensorIr])
        return values

    return present


def _getter(paths: Sequence[str]) -> Callable[[Any], tuple[Any, ...]]:
    if not paths:
        return lambda op: ()
    get = operator.attrgetter(*paths)
    return get if len(paths) > 1 else lambda op: (get(op),)
