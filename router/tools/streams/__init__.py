"""Finds where two streams part, which need not have the same ops or dtypes."""

from router.tools.streams.report import Row, StreamComparison

__all__ = ["Row", "StreamComparison"]
