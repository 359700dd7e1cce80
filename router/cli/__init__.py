"""The `opstream` command: one module for each subcommand, gathered here."""

import click

from router.cli import compare, diff, export, import_, inspect, profile, replay, runners, serve, view
from router.cli.failures import ReportingGroup

__all__ = ["main"]


@click.group(
    "opstream",
    cls=ReportingGroup,
    commands=[
        export.command,
        compare.command,
        diff.command,
        import_.command,
        inspect.command,
        profile.command,
        replay.command,
        runners.command,
        serve.command,
        view.command,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Exit status: 0 for success, 1 for a difference, 2 for bad input, 3 for a run that failed.",
)
@click.version_option(package_name="opstream")
def main() -> None:
    """Examine, replay and serve streams of tensor operations."""
