"""`opstream record`: run a PyTorch program, and record it."""

import importlib.util
import json
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

import click

import ir
from ir.extras import require
from ir.files import is_replaceable
from ir.memory import NO_LIMIT
from router.cli import options
from router.cli.destination import check_destination, is_standard_output
from router.cli.failures import BadInputError
from router.importers.torch import Values

_STARTUP = Path(__file__).absolute().with_name("startup")


@click.command("record", context_settings={"allow_interspersed_args": False})
@click.option("--output", type=options.PATH, metavar="FILE", help="[default: ./NAME.ops, for NAME.py]")
@click.option(
    "--values",
    type=click.Choice(get_args(Values)),
    default="modules",
    show_default=True,
    help="Keep the results that the program reads; or also those of modules, with gradients; or also every op's.",
)
@click.option("--max-size", type=options.SIZE, metavar="SIZE", help="Stop recording at this size. The program goes on.")
@click.option("-m", "is_module", is_flag=True, help="PROGRAM is a module, as in python -m.")
@click.argument("program")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def command(
    output: Path | None, values: str, max_size: int | None, is_module: bool, program: str, arguments: Sequence[str]
) -> None:
    """Run a PyTorch program unchanged, and record it from its first call of a module.

    All that follows PROGRAM is for the program, whose output and exit status are its own.
    """
    if not is_module and re.fullmatch(r"python[\d.]*", Path(program).name) and not os.path.isdir(program):
        raise BadInputError(f"leave out {program}, as in: opstream record train.py. It runs on {sys.executable}")
    if not is_module and not os.path.exists(program):
        raise BadInputError(f"{program} does not exist: give the path of a Python script, or -m and a module")
    if not importlib.util.find_spec("torch"):
        require("torch")
    output = output or Path(f"{program if is_module else Path(program).stem}.ops")
    if is_standard_output(output):
        raise BadInputError(f"can't write {output}: it is standard output, where the program prints")
    check_destination(output, [".ops"], [Path(program)])
    if is_replaceable(output):  # So that no older recording is taken for that of a program which fails early.
        ir.Graph([], {}, {}).save(output)

    python_path = os.environ.get("PYTHONPATH")
    settings = {"path": str(output.absolute()), "values": values, "max_size": max_size or NO_LIMIT}
    settings |= {"root": str(_STARTUP.parents[2]), "python_path": python_path}
    variables = {
        "OPSTREAM_RECORD": json.dumps(settings),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(_STARTUP), python_path])),
    }
    # This process becomes the program, so that signals reach it and its status needs no passing on.
    os.execve(
        sys.executable, [sys.executable, "-m" if is_module else "--", program, *arguments], os.environ | variables
    )
