"""Finds where two streams part, which need not have the same ops or dtypes.

``pairing`` proposes pairs of tensors from the streams' structure, ``lockstep`` computes their values, and ``blame``
decides which steps make error. ``data`` compares weights and inputs.
"""

from router.tools.streams.comparing import compare_streams
from router.tools.streams.report import Row, StreamComparison

__all__ = ["Row", "StreamComparison", "compare_streams"]
