"""The root of opstream's errors, and those that concern ops and streams."""

from typing import Any


class OpstreamError(Exception):
    """Base of every error that opstream raises."""


class InvalidOpError(OpstreamError, ValueError):
    """A shape, dtype or option is not valid for an op. Nothing was recorded."""


class WrongTypeError(InvalidOpError, TypeError):
    """An argument has the wrong type, or a tensor is used as a type that it cannot convert to."""


class CaptureError(OpstreamError):
    """A value was read during a capture, a tensor escaped from one, or a graph got inputs that it cannot take."""


class UnsupportedOpError(OpstreamError):
    """No runner supports an op, or an importer does not know it."""


class MissingDependencyError(OpstreamError, ImportError):
    """An optional dependency is not installed."""


class FormatError(OpstreamError):
    """A file or frame is damaged, too new or past a limit.

    Attributes:
        offset: The byte at which the bad frame starts, where that is known.
        whole_ops: How many ops came before it, and so can be recovered.
    """

    def __init__(self, message: str, offset: int | None = None, whole_ops: int | None = None) -> None:
        super().__init__(message)
        self.offset = offset
        self.whole_ops = whole_ops


def check_type(value: object, kind: Any, rule: str) -> None:
    """Raises unless ``value`` is an instance of ``kind``. ``rule`` says what is expected, as in "save takes a path"."""
    if not isinstance(value, kind):
        raise WrongTypeError(f"{rule}, not a {type(value).__name__}")
