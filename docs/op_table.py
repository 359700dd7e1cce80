"""Writes the table at the end of ops.md from the op classes. Run it after changing an op."""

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
    return HEADER + "".join(_row(name, members) for name, members in families.items())


def _row(name: str, members: list[type[ir.OpIr]]) -> str:
    fields = schema_of(members[0]).fields
    columns = [", ".join(f.name for f in fields if f.role in roles) for roles in (READS, (Role.OPTION,), WRITES)]
    decomposed = [member.name for member in members if member in DECOMPOSITIONS]
    ranks = f", N ≤ {len(members)}" if len(members) > 1 else ""
    how = "yes" if len(decomposed) == len(members) else ", ".join(decomposed)
    return f"| `{name}`{ranks} | {' | '.join(columns)} | {how} |\n"


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text("utf-8").partition(HEADER)[0] + table(), "utf-8")
