"""Errors in the use of clients and captures."""

from ir import OpstreamError
from ir.errors import CaptureError as CaptureError


class ClosedError(OpstreamError):
    """A client, or one of its tensors, was used after the client was closed."""
