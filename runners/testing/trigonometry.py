"""Rows for circular and hyperbolic functions, and their inverses."""

import numpy as np

from runners.testing.draw import Draw
from runners.testing.elementwise import binary, unary, unary_samples
from runners.testing.row import FLOATS, Samples


def _around_one(draw: Draw) -> Samples:
    """Some of the inverses are defined only up to 1, or only from there, and are steepest near it."""
    yield from unary_samples(draw)
    gaps = 2.0 ** -np.arange(1, 24)
    yield {"x": draw.array([1 - gaps, gaps - 1, 1 + gaps])}


ROWS = [
    *map(unary, ("tan", "atan", "sinh", "cosh", "asinh")),
    *(unary(name, samples=_around_one) for name in ("asin", "acos", "acosh", "atanh")),
    *(binary(name, name, FLOATS) for name in ("atan2", "hypot")),
]
