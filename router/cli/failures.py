"""How a command fails: one message that names the cause, an exit status, and no traceback."""

import enum
import os
import sys
from typing import NoReturn

import click

import ir
import runners
from ir.text import printable


class Status(enum.IntEnum):
    """The exit status of a command that did not succeed."""

    DIFFERENT = 1
    BAD_INPUT = 2
    RUN_FAILED = 3
    # These two follow the shell: 128 plus the number of the signal.
    INTERRUPTED = 130
    BROKEN_PIPE = 141


class BadInputError(ir.OpstreamError):
    """A file or an option given to the command can't be used."""


class ReportingGroup(click.Group):
    """A group of commands that turns their errors into messages, so that none has to."""

    def invoke(self, ctx: click.Context) -> None:
        try:
            super().invoke(ctx)
            sys.stdout.flush()
        except BrokenPipeError:
            _abandon_stdout()
            sys.exit(Status.BROKEN_PIPE)
        except KeyboardInterrupt:
            _fail("interrupted", Status.INTERRUPTED)
        except MemoryError as error:
            _fail(f"out of memory. {error}", Status.RUN_FAILED)
        except (runners.ExecutionError, runners.RemoteError, OSError) as error:
            _fail(str(error), Status.RUN_FAILED)
        except ir.OpstreamError as error:
            _fail(str(error), Status.BAD_INPUT)


def warn(message: str) -> None:
    """Tell the user of something that does not stop the command."""
    _tell(f"Warning: {message}")


def _fail(message: str, status: Status) -> NoReturn:
    _tell(f"Error: {message}")
    sys.exit(status)


def _tell(message: str) -> None:
    for line in message.rstrip().split("\n"):
        click.echo(printable(line), err=True)


def _abandon_stdout() -> None:
    """Python flushes stdout as it exits, which would meet the closed pipe again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
