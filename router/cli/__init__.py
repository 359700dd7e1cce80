"""The `opstream` command: one module for each subcommand, gathered here."""

import collections
import importlib
from typing import Any

import click

from router.cli.failures import ReportingGroup

__all__ = ["main"]

_MODULES = (
    "compare",
    "diff",
    "dump",
    "export",
    "extract",
    "import_",
    "inspect",
    "profile",
    "record",
    "replay",
    "runners",
    "serve",
    "tune",
    "view",
)


class _Commands(collections.UserDict[str, Any]):
    """Loads a subcommand's module when it is asked for, so that it does not pay for the others' imports."""

    def __getitem__(self, name: str) -> Any:
        return importlib.import_module(f"router.cli.{self.data[name]}").command


@click.group(
    "opstream",
    cls=ReportingGroup,
    commands=_Commands({module.rstrip("_"): module for module in _MODULES}),
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Exit status: 0 for success, 1 for a difference, 2 for bad input, 3 for a run that failed.",
)
@click.version_option(package_name="opstream")
def main() -> None:
    """Examine, replay and serve streams of tensor operations."""
