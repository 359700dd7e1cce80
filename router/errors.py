"""Errors in the use of clients and captures."""

from ir import OpstreamError


class CaptureError(OpstreamError):
    """A value was read during a capture, a tensor escaped from one, or a replay got other inputs than its graph's."""


class ClosedError(OpstreamError):
    """A client, or one of its tensors, was used after the client was closed."""
