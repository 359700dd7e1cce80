"""Errors that arise when a stream runs."""

import traceback

import attrs

from ir import OpIr, OpstreamError, UnsupportedOpError
from ir.text import printable

MAX_UNREPORTED = 100
"""The most failures that a session keeps for ``sync`` to report."""


class ExecutionError(OpstreamError):
    """A kernel failed. Only the tensors that depend on its op are lost."""


class RemoteError(OpstreamError):
    """A server refused, timed out or cannot be reached again."""


class RefusedError(RemoteError, ExecutionError):
    """A server would not run something, since it is past a limit. As with any failed op, the client stays usable."""


class BadRunnerError(OpstreamError, ValueError):
    """A runner or a server cannot be set up as it was asked for."""


@attrs.define(eq=False)
class Failure:
    """Stands in for the values that could not be computed, until somebody reads one."""

    message: str
    kind: type[OpstreamError] = ExecutionError
    cause: Exception | None = None
    reported: bool = False

    @classmethod
    def of(cls, subject: object, error: Exception) -> "Failure":
        """The failure of an op, or of a command that describes itself."""
        if isinstance(subject, OpIr):
            origin = subject.origin
            place = f" at {origin.place}" if origin and origin.place else ""
            scope = f" in scope {origin.scope}" if origin and origin.scope else ""
            subject = f"{subject.name}({', '.join(map(str, subject.inputs))}){place}{scope}"
        ours = isinstance(error, OpstreamError)
        reason = str(error) if ours else f"{type(error).__name__}: {error}"
        # A traceback would keep its frames' arrays alive for as long as the failure, so only its text is kept.
        error.add_note("".join(traceback.format_tb(error.__traceback__)[1:]).rstrip())
        error.__context__ = error.__traceback__ = None
        kind = next((kind for kind in (UnsupportedOpError, RefusedError) if isinstance(error, kind)), ExecutionError)
        return cls(printable(f"{subject} failed: {reason}"), kind, None if ours else error)

    def error(self) -> OpstreamError:
        """A new exception to raise."""
        self.reported = True
        error = self.kind(self.message)
        error.__cause__ = self.cause
        return error
