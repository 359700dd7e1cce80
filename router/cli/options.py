"""Arguments and options that mean the same in every command."""

import functools
import re
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import click

from ir.memory import parse_size
from router.cli.paths import user_path


class _UserPath(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return user_path(value)


# click is not asked to check paths: the code that opens a file gives a better error.
PATH = _UserPath(readable=False)
SIZE = click.types.FuncParamType(parse_size)
SHAPES = "opstream.shapes"
"""The key in the context's `meta` for the values of `--shape`."""

_Command = TypeVar("_Command", bound=Callable[..., Any])


def _routes(given: Iterable[str]) -> dict[str, str]:
    routes: dict[str, str] = {}
    for text in given:
        key, _, spec = text.rpartition("=")
        if not key or not spec:
            raise click.BadParameter(f"{text!r} is not KEY=SPEC, as in conv*=torch")
        routes.setdefault(key, spec)
    return routes


def _index(text: str) -> int | slice:
    if not (found := re.fullmatch(r"#?(-?\d{1,18})|#?(-?\d{1,18})?:#?(-?\d{1,18})?", text)):
        raise ValueError(f"{text!r} is not an op's number, such as 51, or a range, such as 10:20")
    return int(found[1]) if found[1] else slice(*(bound and int(bound) for bound in found.group(2, 3)))


def _keep_shapes(context: click.Context, _parameter: click.Parameter, given: Iterable[str]) -> None:
    shapes: dict[str, tuple[int, ...]] = {}
    for text in given:
        name, _, sizes = text.rpartition("=")
        if not name or not re.fullmatch(r"( *\d{1,18} *(, *\d{1,18} *)*)?", sizes):
            raise click.BadParameter(f"{text!r} is not NAME=SIZES, as in input_ids=8,128 or batch_size=8")
        if name in shapes:
            raise click.BadParameter(f"{name!r} is given twice")
        shapes[name] = tuple(map(int, re.findall(r"\d+", sizes)))
    context.meta[SHAPES] = shapes


def file(command: _Command) -> _Command:
    """The stream or ONNX model that a command reads, with the `--shape` that `open_graph` gives it."""
    return click.argument("file", type=PATH)(shapes(command))


shapes = click.option(
    "--shape",
    multiple=True,
    metavar="NAME=SIZES",
    expose_value=False,
    callback=_keep_shapes,
    help="A number for a named size, as in batch=8, or the shape of an input that has some, as in input_ids=8,128.",
)
runner = click.option("--runner", default="numpy", show_default=True, metavar="SPEC", help="The runner to use.")
routes = click.option(
    "--route",
    "routes",
    multiple=True,
    metavar="KEY=SPEC",
    callback=lambda _context, _parameter, given: _routes(given),
    help="Send some ops to another runner. KEY is a glob over op names, or scope:GLOB. The first match wins.",
)
saved_routes = click.option(
    "--routes", "saved", type=PATH, metavar="FILE.json", help="Use the runners and routes that opstream tune saved."
)
allow = click.option("--allow", multiple=True, metavar="SPEC", help="A server that --routes may connect to.")
strict = click.option("--strict", is_flag=True, help="Fail if a runner declines an op, instead of falling back.")
max_memory = click.option(
    "--max-memory",
    type=SIZE,
    metavar="SIZE",
    help="The memory limit of a local run.  [default: half of the RAM, or all of a GPU's]",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
recover = click.option("--recover", is_flag=True, help="If FILE is cut off or damaged, use the ops before the damage.")
_input = functools.partial(click.option, "--input", "inputs", multiple=True, metavar="[NAME=]FILE")
_ARRAYS = "An .npy, .npz or .safetensors file for the input NAME, or for each input that the file names."
inputs = _input(help=_ARRAYS)
some_inputs = _input(help=f"{_ARRAYS} The other inputs are random.")
rtol = click.option("--rtol", type=float, help="Tolerance, relative to the largest value.  [default: by dtype]")
atol = click.option("--atol", type=float, help="Absolute tolerance, added to that.  [default: 0]")
indices = click.option(
    "--index",
    "indices",
    type=click.types.FuncParamType(_index),
    multiple=True,
    metavar="N|A:B",
    help="Only the op with this number, or those from A up to but not including B.",
)
scopes = click.option(
    "--scope", "scopes", multiple=True, metavar="GLOB", help="Only ops in or under such a scope, as a/b or a.b."
)
step = click.option("--step", type=click.IntRange(1), metavar="N", help="Only the ops of this step of a recording.")
backward = click.option("--backward/--forward", default=None, help="Only the ops of backward passes, or only the rest.")
