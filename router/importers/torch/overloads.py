"""Finds the plain ATen op behind an in-place, ``out=`` or ``_foreach`` one."""

import functools
import re
from collections.abc import Sequence
from typing import Any

import torch

_ELEMENT_OPS = {"maximum": "clamp_min", "minimum": "clamp_max", "norm": "linalg_vector_norm"}


def name_of(op: Any) -> str:
    return str(op.overloadpacket.__name__)


@functools.cache
def written_by(op: Any) -> list[int]:
    """The positions of the arguments that the op's schema says it writes to."""
    return [place for place, one in enumerate(op._schema.arguments) if one.alias_info and one.alias_info.is_write]


@functools.cache
def functional_of(op: Any) -> Any:
    """The overload that returns what ``op`` writes to its first argument or its ``out``, or None."""
    name, arguments = name_of(op), op._schema.arguments
    if not any(one.is_out for one in arguments):
        if written_by(op) != [0] or not name.endswith("_"):
            return None
        name = "__" + name.removeprefix("__i") if name.startswith("__i") else name.removesuffix("_")
    return _overload(name, [str(one.type) for one in arguments if not one.is_out])


@functools.cache
def element_op_of(op: Any) -> Any:
    """The overload that a ``_foreach`` op applies to each element, or None. It takes the leading arguments."""
    if (name := name_of(op).removeprefix("_foreach_")) == name_of(op):
        return None
    stem = name.removesuffix("_")
    types = [re.sub(r"^List\[(.*)]$", r"\1", str(one.type)) for one in op._schema.arguments]
    return _overload(name.replace(stem, _ELEMENT_OPS.get(stem, stem)), types[:2] if stem == "norm" else types)


def _overload(name: str, types: list[str]) -> Any:
    """The first overload without ``out`` that takes arguments of these types, and needs no more."""
    packet = getattr(torch.ops.aten, name, None)
    for op in (getattr(packet, overload) for overload in packet.overloads()) if packet else ():
        given, rest = op._schema.arguments[: len(types)], op._schema.arguments[len(types) :]
        if [str(one.type) for one in given] == types and all(one.has_default_value() for one in rest):
            return op
    return None


def bound(op: Any, arguments: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
    """Arguments in the order of the op's schema, as positional ones and keywords."""
    pairs = list(zip(op._schema.arguments, arguments, strict=False))
    kwargs = {one.name: value for one, value in pairs if one.kwarg_only}
    return [value for one, value in pairs if not one.kwarg_only], kwargs
