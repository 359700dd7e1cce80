"""How a command fails: one message that names the cause, an exit status, and no traceback."""

import contextlib
import enum
import os
import sys
import traceback
from collections.abc import Iterator
from typing import Any, NoReturn, TextIO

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

    def make_context(self, *args: Any, **kwargs: Any) -> click.Context:
        _replace_closed_streams()
        with _reporting():  # --help and --version print from here.
            return super().make_context(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> None:
        with _reporting():
            super().invoke(ctx)


def warn(message: str) -> None:
    """Print a warning about something that does not stop the command."""
    _print_error(f"Warning: {message}")


@contextlib.contextmanager
def _reporting() -> Iterator[None]:
    """Catches every error: click and Python would both exit with status 1, which means "they differ"."""
    try:
        try:
            yield
        finally:
            _flush(sys.stdout)
    except (click.exceptions.Exit, SystemExit):
        raise
    except click.ClickException as error:
        with _writing_to_stderr():
            error.show()
        sys.exit(Status.BAD_INPUT)
    except KeyboardInterrupt:
        _fail("interrupted", Status.INTERRUPTED)
    except MemoryError as error:
        _fail(f"out of memory. {error}", Status.RUN_FAILED)
    except OSError as error:
        status = Status.BROKEN_PIPE if isinstance(error, BrokenPipeError) else Status.RUN_FAILED
        if error.filename:
            _fail(f"{error.filename}: {error.strerror}", status)
        if status is Status.BROKEN_PIPE:  # The reader closed standard output, as `head` does.
            sys.exit(status)
        _fail(str(error), status)
    except (runners.ExecutionError, runners.RemoteError) as error:
        _fail(str(error), Status.RUN_FAILED)
    except ir.OpstreamError as error:
        _fail(str(error), Status.BAD_INPUT)
    except BaseException as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        _fail(f"unexpected {type(error).__name__} at {frame.filename}:{frame.lineno}: {error}", Status.RUN_FAILED)


def _fail(message: str, status: Status) -> NoReturn:
    _print_error(f"Error: {message}")
    sys.exit(status)


def _print_error(message: str) -> None:
    with _writing_to_stderr():
        for line in message.rstrip().split("\n"):
            click.echo(printable(line), err=True)


@contextlib.contextmanager
def _writing_to_stderr() -> Iterator[None]:
    """A message that cannot be written is lost, and leaves the exit status as it is."""
    with contextlib.suppress(OSError):
        try:
            yield
        finally:
            _flush(sys.stderr)


def _flush(stream: TextIO) -> None:
    """On failure, redirects the stream to the null device, or Python's own flush at exit would change the status."""
    try:
        stream.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        raise


def _replace_closed_streams() -> None:
    """Fills closed standard descriptors, so that no file gets their numbers. Writing to them still fails."""
    while (descriptor := os.open(os.devnull, os.O_RDONLY)) <= 2:
        pass
    os.close(descriptor)
    closed = [name for name in ("stdout", "stderr") if getattr(sys, name) is None]
    for name in closed:
        setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
    if "stdout" in closed:
        warn("standard output is closed, so nothing is printed")
