"""Writes the table at the end of ops.md from the op classes. Run it after changing an op."""

import itertools
import re
from pathlib import Path

import ir
from ir.decompose import DECOMPOSITIONS
from ir.op import OP_CLASSES, schema_of
from ir.schema import READS, WRITES, Role

PAGE = Path(__file__).with_name("ops.md")
HEADER = "| op | inputs | options | outputs | decomposed |\n| --- | --- | --- | --- | --- |\n"


def table() -> str:
    families: dict[str, list[type[ir.OpIr]]] = {}
    for name, op_class in sorted(OP_CLASSES.items(), key=lambda item: item[1].__module__):
        if op_class.__module__.startswith("ir.ops."):
            family = re.sub(r"\dd", "Nd", name) if hasattr(op_class, "spatial") else name
            families.setdefault(family, []).append(op_class)
    # Neighbours with the same fields share a row.
    rows = itertools.groupby(families.items(), lambda family: _columns(family[1]))
    return HEADER + "".join(
        f"| {', '.join(itertools.starmap(_name, alike))} | {columns} |\n" for columns, alike in rows
    )


def _name(family: str, members: list[type[ir.OpIr]]) -> str:
    return f"`{family}`" + (f" (N ≤ {len(members)})" if len(members) > 1 else "")


def _columns(members: list[type[ir.OpIr]]) -> str:
    fields = schema_of(members[0]).fields
    columns = [", ".join(f.name for f in fields if f.role in roles) for roles in (READS, (Role.OPTION,), WRITES)]
    decomposed = [member.name for member in members if member in DECOMPOSITIONS]
    return " | ".join([*columns, "yes" if len(decomposed) == len(members) else ", ".join(decomposed)])


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text("utf-8").partition(HEADER)[0] + table(), "utf-8")
