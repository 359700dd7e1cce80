"""The public interface, which later releases must keep. `python -m tests.test_public` records it."""

import enum
import importlib
import inspect
from pathlib import Path

import attrs
import click

import ir
import router.cli
import runners

SNAPSHOT = Path(__file__).with_name("public.txt")
MODULES = ["ir", "router", "router.ops", "runners", "runners.testing"]
OURS = ("ir", "router", "runners")


def parameters(function):
    """A signature without its annotations, which callers do not depend on."""
    signature = inspect.signature(function)
    bare = [parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()]
    return str(signature.replace(parameters=bare, return_annotation=signature.empty))


def is_function(value):
    return inspect.isfunction(value) or inspect.ismethod(value)


def members(name, kind, public):
    """Those of a class, without what it has from another public one."""
    bases = [base for base in kind.__mro__[1:] if base in public]
    yield f"class {name}({', '.join(base.__name__ for base in bases)})"
    if issubclass(kind, enum.Enum):
        yield from (f"{name}.{member}" for member in kind.__members__)
    if issubclass(kind, ir.OpIr) and kind is not ir.OpIr:
        fields = [field.name for field in attrs.fields(kind) if field.name != "origin"]
        yield f"{name}.create{parameters(kind.create)}: {' '.join(fields)}"
        return
    owners = [
        base
        for base in kind.__mro__
        if base.__module__.startswith(OURS) and not any(issubclass(b, base) for b in bases)
    ]
    for member in sorted({member for owner in owners for member in vars(owner)}):
        value = getattr(kind, member, None)
        if member == "__init__" and kind not in (router.Tensor, ir.DType):
            yield f"{name}{parameters(kind)}"
        elif not member.startswith("_") and not isinstance(value, enum.Enum):
            yield f"{name}.{member}{parameters(value) if is_function(value) else ''}"


def interface():
    found = {
        f"{module}.{name}": getattr(importlib.import_module(module), name)
        for module in MODULES
        for name in sorted(importlib.import_module(module).__all__)
    }
    found |= {f"runners.{name}": getattr(runners, name) for name in runners.specs.BUILT_IN.values()}
    public = [value for value in found.values() if inspect.isclass(value)]
    for name, value in found.items():
        if inspect.isclass(value):
            yield from members(name, value, public)
        else:
            yield name + (parameters(value) if is_function(value) else "")
    group = router.cli.main
    for name in group.list_commands(click.Context(group)):
        for parameter in group.get_command(click.Context(group), name).params:
            yield f"opstream {name} {' '.join(parameter.opts + parameter.secondary_opts)}"


def test_the_public_interface_is_the_one_on_record():
    assert list(interface()) == SNAPSHOT.read_text().splitlines()


if __name__ == "__main__":
    SNAPSHOT.write_text("".join(f"{line}\n" for line in interface()))
