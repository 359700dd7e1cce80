"""Rows for activations."""

from typing import Any

import numpy as np

from runners.testing.draw import Draw
from runners.testing.elementwise import unary, unary_samples
from runners.testing.reference import functional, torch
from runners.testing.row import NUMBERS, Row, Samples, bad


def _smooth(draw: Draw) -> Samples:
    """Without infinities, where ``x`` times a vanishing factor is a limit to some libraries and NaN to others."""
    for sample in unary_samples(draw):
        yield {"x": draw.array(np.where(np.isinf(sample["x"]), 4, sample["x"]))}


def _gelus(draw: Draw) -> Samples:
    for sample in _smooth(draw):
        yield from (sample, sample | {"approximate": "tanh"})


def _gelu(x: Any, approximate: str = "none") -> Any:
    return functional.gelu(x, approximate=approximate)


def _leaky(draw: Draw) -> Samples:
    yield from unary_samples(draw)
    for slope in (0.2, -0.5, 3.0):
        yield {"x": draw(draw.batch, 9), "negative_slope": slope}


def _logits(draw: Draw) -> Samples:
    yield {"x": draw(draw.batch, 7), "dim": -1}
    yield {"x": draw(draw.batch, *draw.sizes(2, 1, 9)), "dim": draw.size(-3, 2)}
    yield {"x": draw(3, draw.batch), "dim": 1}
    yield {"x": draw.array(np.arange(-110, 10, 3.7)), "dim": 0}
    yield {"x": draw.array([[1000, 1004, 996], [-1000, -1004, -996]]), "dim": 1}
    yield {"x": draw.array([[0, -np.inf, 1], [-np.inf] * 3, [0, np.nan, 1], [0, np.inf, 1], [0, -200, 1]]), "dim": 1}


ROWS = [
    unary("relu", NUMBERS, exact=True),
    unary("sigmoid"),
    Row("silu", _smooth, lambda x: functional.silu(x), floor=0),
    Row("leaky_relu", _leaky, lambda x, **options: functional.leaky_relu(x, **options), floor=0),
    # In its lower tail, PyTorch's own gelu loses precision to cancellation in 1 + erf.
    Row("gelu", _gelus, _gelu, invalid=[bad("fast", approximate="fast")], floor=0.01),
    Row("softmax", _logits, lambda x, dim: torch.softmax(x, dim), invalid=[bad("dim 2", dim=2)], floor=0),
    Row("log_softmax", _logits, lambda x, dim: torch.log_softmax(x, dim), invalid=[bad("dim -3", dim=-3)]),
]
