"""When a sum is too long for f32.

Each step of a running sum rounds, and like terms round the same way, so its error grows with the count of its terms.
Kernels keep a long sum in f64, or add it up in halves.
"""

import math

import ir
from ir.ops import pool
from ir.tensor import Shape

LONG_SUM = 2048
"""The most terms of a running sum in f32."""

LONG_PRODUCT = 8192
"""The most terms that are left to a library's matrix product or convolution, which keeps a few sums side by side."""


def is_long_sum(op: ir.OpIr) -> bool:
    """Whether an element of the result of a pool, a scatter or a resampling may have over ``LONG_SUM`` terms."""
    return _terms(op) > LONG_SUM


def _terms(op: ir.OpIr) -> int:
    match op:
        case ir.ScatterAddOpIr():
            return op.index.shape[op.dim]
        case ir.ScatterNdOpIr(reduce="sum"):
            return op.count
        case ir.EmbeddingBackwardOpIr():
            return op.indices.size
        case pool.AvgPool():
            return math.prod(map(min, op.options.kernel_size, op.x.shape[2:]))
        case pool.AvgPoolBackward() | pool.MaxPoolWithIndicesBackward():
            window = pool.window_of(op.options)
            return _merged(window.span, window.stride)
        case pool.AdaptiveAvgPool():
            return _merged(op.x.shape[2:], op.out.shape[2:])
        case pool.AdaptiveAvgPoolBackward():
            return _merged(op.output_grad.shape[2:], op.x.shape[2:])
        case ir.InterpolateBackwardOpIr():
            return 4 * _merged(op.output_size, op.x.shape[2:])
        case ir.DeformConv2dBackwardOpIr():
            return math.prod(op.offset.shape[2:] + op.weight.shape[2:])
    return 0


def _merged(sizes: Shape, counts: Shape) -> int:
    """How many elements go into each one when axes of ``sizes`` shrink to ``counts``."""
    return math.prod(-(-size // count) for size, count in zip(sizes, counts, strict=True))
