"""Arguments and options that mean the same in every command."""

import functools
from collections.abc import Iterable
from typing import Any

import click

from ir.memory import parse_size
from router.cli.paths import user_path


class _UserPath(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return user_path(value)


# click is not asked to check paths: the code that opens a file gives a better error.
PATH = _UserPath(readable=False)
SIZE = click.types.FuncParamType(parse_size)


def _routes(given: Iterable[str]) -> dict[str, str]:
    routes: dict[str, str] = {}
    for text in given:
        key, _, spec = text.rpartition("=")
        if not key or not spec:
            raise click.BadParameter(f"{text!r} is not KEY=SPEC, as in conv*=torch")
        routes.setdefault(key, spec)
    return routes


runner = click.option("--runner", default="numpy", show_default=True, metavar="SPEC", help="The runner to use.")
routes = click.option(
    "--route",
    "routes",
    multiple=True,
    metavar="KEY=SPEC",
    callback=lambda _context, _parameter, given: _routes(given),
    help="Send some ops to another runner. KEY is a glob over op names, or scope:GLOB. The first match wins.",
)
strict = click.option("--strict", is_flag=True, help="Fail if a runner declines an op, instead of falling back.")
max_memory = click.option(
    "--max-memory",
    type=SIZE,
    metavar="SIZE",
    help="The memory limit of a local run.  [default: half of the RAM, or all of a GPU's]",
)
file = click.argument("file", type=PATH)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
recover = click.option("--recover", is_flag=True, help="If FILE is cut off or damaged, use the ops before the damage.")
_input = functools.partial(click.option, "--input", "inputs", multiple=True, metavar="[NAME=]FILE")
_ARRAYS = "An .npy, .npz or .safetensors file for the input NAME, or for each input that the file names."
inputs = _input(help=_ARRAYS)
some_inputs = _input(help=f"{_ARRAYS} The other inputs are random.")
rtol = click.option("--rtol", type=float, help="Tolerance, relative to the largest value.  [default: by dtype]")
atol = click.option("--atol", type=float, help="Absolute tolerance, added to that.  [default: 0]")
