"""The entries of a stream's type table, which build ops from op records."""

from collections.abc import Mapping
from typing import Any

import attrs

from ir.dim import Dim, differ
from ir.dtype import DType
from ir.errors import FormatError
from ir.op import OP_CLASSES, OpIr, schema_of
from ir.plugins import load_op_plugins
from ir.schema import WRITES, Role
from ir.tensor import Scalar, TensorIr, as_shape
from ir.unknown import plain, unknown_class

Record = tuple[Any, ...]

_DTYPES = {str(dtype): dtype for dtype in DType}


def tensor_record(tensor: TensorIr, handle: int) -> Record:
    return (handle, tensor.dtype, tensor.shape)


def tensor_from(record: Any) -> TensorIr:
    handle, dtype, shape = record
    if type(handle) is not int or type(shape) is not tuple or dtype not in _DTYPES:
        raise FormatError(f"{record!r:.80} is not a handle with a known dtype and a shape")
    return TensorIr(handle, as_shape(shape), _DTYPES[dtype])


class OpType:
    """Matches the fields that a stream has with those of the installed op class."""

    def __init__(self, name: str, fields: list[tuple[str, Role]]) -> None:
        self._class, self._fields = OP_CLASSES[name], fields
        self._schema = schema_of(self._class)
        known = {(field.name, field.role): field.default for field in self._schema.fields}
        for field in fields:
            if field not in known:
                raise FormatError(f"{name} has the field {field[0]!r:.80}, which needs a newer opstream")
        self._in_order = [field for field, role in fields if role not in WRITES] == self._schema.parameters
        self._defaults = {field[0]: default for field, default in known.items() if field not in fields}
        for field_name, default in self._defaults.items():
            if default is attrs.NOTHING:
                raise FormatError(f"{name} lacks its field {field_name}")

    def build(self, values: Record, tensors: Mapping[int, TensorIr]) -> OpIr:
        found, outputs = self._defaults.copy(), []
        for (name, role), value in zip(self._fields, values, strict=True):
            if role == "input" and type(value) is int and value in tensors:
                found[name] = tensors[value]
            elif role == "output":
                if value is not None:
                    outputs.append(value)
            elif value is None or role == "option":
                found[name] = value
            elif role == "outputs":
                outputs += value
            elif role == "inputs":
                found[name] = tuple([defined(tensors, handle) for handle in value])
            else:
                found[name] = Scalar(*value) if type(value) is tuple else defined(tensors, value)
        handles = [output[0] for output in reversed(outputs) if type(output[0]) is int]
        try:
            op: OpIr = self._class.create(
                *(found.values() if self._in_order else self._schema.arguments_from(found)), handles.pop
            )
        except IndexError:
            if handles:
                raise
            raise FormatError(f"{self._class.name} lists fewer outputs than its rule gives") from None
        found_outputs = [(tensor.id, tensor.dtype, tensor.shape) for tensor in op.outputs]
        if found_outputs != outputs and not _may_be_another_form(found_outputs, outputs):
            inferred = ", ".join(map(str, op.outputs))
            raise FormatError(f"{op.name} claims the outputs {outputs!r:.200}, but its rule gives {inferred:.200}")
        return op


def _may_be_another_form(inferred: list[Record], claimed: list[Record]) -> bool:
    """Another release may simplify a size's expression differently.

    The two must be of like length, or each short record could add megabytes to the graph's text.
    """
    lengths = [len(repr([shape for *_, shape in tensors])) for tensors in (inferred, claimed)]
    return lengths[0] <= 8 * lengths[1] + 256 and not differ(inferred, claimed)


class UnknownOpType:
    """Builds ops of a type that is not installed, trusting the outputs that their records declare."""

    def __init__(self, name: str, fields: list[tuple[str, Role]]) -> None:
        self._class, self._roles = unknown_class(name, fields), [role for _, role in fields]

    def build(self, values: Record, tensors: Mapping[int, TensorIr]) -> OpIr:
        op = self._class(*(_unchecked(role, value, tensors) for role, value in zip(self._roles, values, strict=True)))
        if not op.outputs:
            raise FormatError(f"{op.name} has no output")
        return op


def _unchecked(role: Role, value: Any, tensors: Mapping[int, TensorIr]) -> Any:
    match role, value:
        case (Role.INPUTS, _):
            return tuple([defined(tensors, handle) for handle in value])
        case (Role.OUTPUTS, _):
            return tuple(map(tensor_from, value))
        case (Role.OPTION, _) | (_, None):
            return plain(value)
        case (Role.OUTPUT, _):
            return tensor_from(value)
        case (_, (int() | float() | Dim() as number,)):
            return Scalar(number)
    return defined(tensors, value)


def op_type(name: str, fields: list[tuple[str, Role]]) -> OpType | UnknownOpType:
    if len(dict(fields)) < len(fields):
        raise FormatError(f"{name:.80} lists a field twice")
    if name not in OP_CLASSES:
        load_op_plugins()
    return OpType(name, fields) if name in OP_CLASSES else UnknownOpType(name, fields)


def defined(tensors: Mapping[int, TensorIr], handle: Any) -> TensorIr:
    """The tensor that a record refers to."""
    if type(handle) is not int or handle not in tensors:
        raise FormatError(f"handle {handle!r:.40} is used where it is not defined")
    return tensors[handle]
