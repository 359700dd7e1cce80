"""Arguments and options that mean the same in every command."""

from pathlib import Path

import click

# click is not asked to check paths: the code that opens a file says better what is wrong with it.
PATH = click.Path(path_type=Path, readable=False)

file = click.argument("file", type=PATH)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
recover = click.option("--recover", is_flag=True, help="If FILE is cut off or damaged, use the ops before the damage.")
inputs = click.option(
    "--input",
    "inputs",
    multiple=True,
    metavar="NAME=FILE.npy",
    help="The array for an input; give one for each. A graph with one input needs no NAME.",
)
