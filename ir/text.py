"""The text form of a graph, which is the same from run to run."""

import itertools
from collections.abc import Sequence
from typing import Any

from ir.dim import same
from ir.graph_data import GraphData
from ir.op import OpIr, schema_of
from ir.schema import READS, Field, Role
from ir.tensor import TensorIr


def printable(text: str) -> str:
    """``text`` with its control characters escaped, so that it cannot control a terminal or forge a line."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


class Printer:
    """Formats a graph's lines. Inputs and constants go by their names, and other tensors are numbered."""

    def __init__(self, graph: GraphData) -> None:
        self._graph = graph
        numbers = itertools.count(1)
        self._names = {tensor.id: f"%{next(numbers)}" for op in graph.ops for tensor in op.outputs}
        self._names |= {constant.ir.id: printable(name) for name, constant in graph.constants.items()}
        self._names |= {tensor.id: printable(name) for name, tensor in graph.inputs.items()}

    def name(self, tensor: TensorIr) -> str:
        return self._names.get(tensor.id, "%?")

    def header(self, most: int | None = None) -> str:
        """The inputs and outputs, of which it lists no more than ``most`` outputs."""
        inputs = ", ".join(f"{self.name(tensor)}: {tensor}" for tensor in self._graph.inputs.values())
        names = list(map(self.name, self._graph.outputs.values()))
        omitted = len(names) - len(shown := names[:most])
        outputs = ", ".join(shown) + f", and {omitted:,} more" * bool(omitted)
        return f"graph({inputs}) -> {outputs or '()'}"

    def line(self, op: OpIr) -> str:
        """The op's outputs, its call and its origin."""
        outputs = ", ".join(f"{self.name(tensor)}: {tensor}" for tensor in op.outputs)
        origin = f"    # {printable(str(op.origin))}" if op.origin else ""
        return f"{outputs} = {self.call(op)}{origin}"

    def update(self, name: str) -> str:
        """The line that gives a state its next value."""
        return f"next {printable(name)} = {self.name(self._graph.state[name])}"

    def numbered(self, index: int) -> str:
        """The line of the op at ``index``, after that number, which is how every tool names an op."""
        return f"#{index} {self.line(self._graph.ops[index])}"

    def call(self, op: OpIr) -> str:
        """The op as a call, without absent inputs and default options."""
        schema = schema_of(type(op))
        arguments, skipped = [], False
        for field, value in zip(schema.fields, schema.values(op), strict=True):
            if field.role is Role.OPTION:
                if not same(short := _shortened(field, value), field.default):
                    arguments.append(printable(f"{field.name}={short}"))
            elif value is None:
                skipped = True
            elif field.role in READS:
                arguments.append(f"{printable(field.name)}={self._operand(value)}" if skipped else self._operand(value))
        return f"{printable(op.name)}({', '.join(arguments)})"

    def _operand(self, value: Any) -> str:
        if isinstance(value, tuple):
            return f"[{', '.join(map(self._operand, value))}]"
        return self.name(value) if isinstance(value, TensorIr) else str(value)


def _shortened(field: Field, value: Any) -> Any:
    """A per-axis option as users write it: ``3`` for ``((3, 3), (3, 3))``."""
    if not field.group or not isinstance(value, tuple):
        return value
    items = tuple(item[0] if isinstance(item, tuple) and same(item[0], item[1]) else item for item in value)
    return items[0] if len(set(items)) == 1 and not isinstance(items[0], tuple) else items


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """The lines of a table."""
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def format_bytes(count: int) -> str:
    return _scaled(count, 1024, ("B", "KiB", "MiB", "GiB", "TiB", "PiB"))


def format_count(count: int) -> str:
    return _scaled(count, 1000, ("", "k", "M", "G", "T", "P"))


def format_seconds(seconds: float) -> str:
    return _scaled(round(seconds * 1e9), 1000, ("ns", "us", "ms", "s"))


def _scaled(count: int, base: int, units: Sequence[str]) -> str:
    power = sum(count >= base**step for step in range(1, len(units)))
    return f"{count / base**power:.{2 if power else 0}f} {units[power]}".rstrip()
