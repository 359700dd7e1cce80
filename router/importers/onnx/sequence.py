"""Sequences and optionals, which exist only at import: as lists, and as their element or None."""

from typing import Any

from ir import DType, InvalidOpError
from router import ops
from router.importers.onnx.table import Node, constant, direct, integer, ints, rule
from router.tensor import Tensor

direct(
    OptionalHasElement=lambda value=None: constant(value is not None),
    SequenceAt=lambda items, position: items[integer(position, "position")],
    SequenceConstruct=lambda *items: list(items),
    SequenceLength=lambda items: constant(len(items), DType.I64),
)


@rule("Optional")
def optional(node: Node, value: Any = None, *, type: Any = None) -> Any:
    return value


@rule("OptionalGetElement")
def element(node: Node, value: Any = None) -> Any:
    if value is None:
        raise InvalidOpError("its optional is empty")
    return value


@rule("SequenceEmpty")
def empty(node: Node, *, dtype: int = 1) -> list[Tensor]:
    return []


@rule("SequenceInsert")
def insert(node: Node, items: list[Tensor], item: Tensor, position: Tensor | None = None) -> list[Tensor]:
    at = len(items) if position is None else integer(position, "position")
    return [*items[:at], item, *items[at:]]


@rule("SequenceErase")
def erase(node: Node, items: list[Tensor], position: Tensor | int = -1) -> list[Tensor]:
    rest = list(items)
    del rest[integer(position, "position")]
    return rest


@rule("SplitToSequence")
def split(node: Node, x: Tensor, sizes: Tensor | None = None, *, axis: int = 0, keepdims: int = 1) -> list[Tensor]:
    if sizes is not None:
        return list(ops.split(x, ints(sizes, "sizes") if sizes.shape else integer(sizes, "sizes"), axis))
    return [part if keepdims else ops.squeeze(part, axis) for part in ops.split(x, 1, axis)]


@rule("ConcatFromSequence")
def concat(node: Node, items: list[Tensor], *, axis: int, new_axis: int = 0) -> Tensor:
    return (ops.stack if new_axis else ops.concat)(items, axis)
