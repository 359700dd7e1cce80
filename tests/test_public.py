"""The public interface, which later releases must keep.

`python -m tests.test_public` records today's in `public.txt`. A release copies that to `golden/`, where it is frozen.
"""

import ast
import enum
import hashlib
import importlib
import inspect
import re
from pathlib import Path

import attrs
import click
import pytest

import ir
import router.cli
import runners

SNAPSHOT = Path(__file__).with_name("public.txt")
RELEASES = {
    "0.1.0": "48f1c639f5eab8e100ff775885ec14dacbc43786c9360a6003a6a467c5a51f82",
    "0.2.0": "b6e790fe7f71de39fadfcb7b258f6e1b0b661207c2a0c50ff7e4d9a16adfad80",
}
"""The SHA-256 of each release's list."""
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
        if member == "__init__" and kind not in (router.Tensor, router.Tuning, ir.DType):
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


ENTRY = re.compile(r"(?P<name>[^(]+)(?:\((?P<parameters>.*)\))?(?:: (?P<fields>.*))?")


def signature(text):
    """The positional parameters, the keyword-only ones, and which others it gathers. A parameter is (name, default)."""
    found = ast.parse(f"def f({text}): ...").body[0].args
    names = found.posonlyargs + found.args
    defaults = [None] * (len(names) - len(found.defaults)) + found.defaults
    positional, keywords = (
        [(name.arg, default and ast.unparse(default)) for name, default in zip(*lists, strict=True)]
        for lists in ((names, defaults), (found.kwonlyargs, found.kw_defaults))
    )
    return positional, keywords, {stars for stars, name in (("*", found.vararg), ("**", found.kwarg)) if name}


def takes_the_calls_of(new, old):
    (positional, keywords, gathers), (were_positional, were_keywords, gathered) = signature(new), signature(old)
    others = dict(positional[len(were_positional) :] + keywords)
    for place, (name, default) in enumerate(were_positional + were_keywords):
        now = dict(positional[place : place + 1]) if place < len(were_positional) else others
        if name not in now or default not in (now.pop(name), None):
            return False
    is_shifted = "*" in gathered and len(positional) > len(were_positional)
    return gathers >= gathered and not is_shifted and None not in others.values()


def broken(released, current):
    """The lines of a release's list that `current` does not honour.

    Bases, fields and options may be added, and a member may move to a base.
    """
    entries = {entry["name"]: entry for entry in map(ENTRY.fullmatch, current)}
    flags = {(*line.split()[:2], flag) for line in current if line.startswith("opstream ") for flag in line.split()[2:]}

    def is_kept(line):
        if line.startswith("opstream "):
            return all((*line.split()[:2], flag) in flags for flag in line.split()[2:])
        old = ENTRY.fullmatch(line)
        owner, _, member = old["name"].rpartition(".")
        bases = re.findall(r"\w+", entries[f"class {owner}"]["parameters"]) if f"class {owner}" in entries else []
        names = [old["name"], *(f"{owner.rpartition('.')[0]}.{base}.{member}" for base in bases)]
        if (new := next(filter(None, map(entries.get, names)), None)) is None or None in (
            old["parameters"],
            new["parameters"],
        ):
            return new is not None and new["parameters"] == old["parameters"]
        if line.startswith("class "):
            return set(re.findall(r"\w+", old["parameters"])) <= set(re.findall(r"\w+", new["parameters"]))
        has_fields = set((old["fields"] or "").split()) <= set((new["fields"] or "").split())
        return has_fields and takes_the_calls_of(new["parameters"], old["parameters"])

    return [line for line in released if not is_kept(line)]


@pytest.mark.parametrize("release", RELEASES)
def test_all_that_a_release_had_is_still_there(release):
    listing = (SNAPSHOT.parent / "golden" / f"public-{release}.txt").read_text()
    assert hashlib.sha256(listing.encode()).hexdigest() == RELEASES[release], "a release's list is never changed"
    assert broken(listing.splitlines(), list(interface())) == []


@pytest.mark.parametrize(
    ("old", "extended", "breaking"),
    [
        ("ir.x", "ir.x", ["ir.y", "ir.x()"]),
        ("f(a, b=1)", "f(a=0, b=1, c=2, *, d=3)", ["f", "f(a)", "f(a, b)", "f(a, b=2)", "f(a, c=1)", "f(a, *, b=1)"]),
        ("f(a, *, b=1)", "f(a, b=1)", ["f(a)", "f(a, c, *, b=1)", "f(a, *, b=1, c)", "f(a, *, b=2)"]),
        ("f(*a, **b)", "f(*c, d=1, **b)", ["f(*a)", "f(**b)", "f(c=1, *a, **b)"]),
        ("class A(B)", "class A(C, B)", ["class A()", "A(B)"]),
        ("A.create(x): x out", "A.create(x): x y out", ["A.create(x): x"]),
        ("opstream view --output -o", "opstream view --output -o -O", ["opstream view --output", "opstream diff -o"]),
    ],
)
def test_an_extension_passes_and_a_break_does_not(old, extended, breaking):
    assert broken([old], [extended]) == []
    assert [new for new in breaking if broken([old], [new]) != [old]] == []


def test_a_member_may_move_to_a_base_but_not_vanish():
    old = ["m.B.f(self, x)"]
    assert broken(old, ["class m.B(A)", "m.A.f(self, x)"]) == []
    assert broken(old, ["class m.B()", "m.A.f(self, x)"]) == broken(old, ["class m.B(A)", "m.A.f(self)"]) == old


if __name__ == "__main__":
    SNAPSHOT.write_text("".join(f"{line}\n" for line in interface()))
