"""Rows for activations."""

from typing import Any

import numpy as np

from runners.testing.draw import Draw
from runners.testing.elementwise import unary, unary_samples
from runners.testing.reference import functional, torch
from runners.testing.row import NUMBERS, Row, Samples, bad, zeros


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


def _prelus(draw: Draw) -> Samples:
    yield {"x": draw(draw.batch, 3, 4, 5), "weight": draw(3)}
    yield {"x": draw(draw.batch, 7), "weight": draw(7)}
    yield {"x": draw(draw.batch, 3, 5), "weight": draw(1)}
    yield {"x": draw(draw.batch, 3), "weight": draw()}
    yield {"x": draw.edges(), "weight": draw(1)}
    yield {"x": draw(), "weight": draw(1)}


def _ramps(draw: Draw) -> Samples:
    yield from unary_samples(draw)
    yield {"x": draw.array(np.arange(-4, 4.5, 0.5))}
    yield {"x": draw(draw.batch, 9), "alpha": 0.2, "beta": 0.6}
    yield {"x": draw.edges(), "alpha": -0.5, "beta": 0.25}


def _hard_sigmoid(x: Any, alpha: float = 1 / 6, beta: float = 0.5) -> Any:
    """PyTorch's ``hardsigmoid`` has no options, and its gradient has only the precision of f32."""
    return functional.hardtanh(x * alpha + beta, 0, 1)


def _logits(draw: Draw) -> Samples:
    yield {"x": draw(draw.batch, 7), "dim": -1}
    yield {"x": draw(draw.batch, *draw.sizes(2, 1, 9)), "dim": draw.size(-3, 2)}
    yield {"x": draw(3, draw.batch), "dim": 1}
    yield {"x": draw.array(np.arange(-110, 10, 3.7)), "dim": 0}
    yield {"x": draw.array([[1000, 1004, 996], [-1000, -1004, -996]]), "dim": 1}
    yield {"x": draw.array([[0, -np.inf, 1], [-np.inf] * 3, [0, np.nan, 1], [0, np.inf, 1], [0, -200, 1]]), "dim": 1}


_NOT_BY_CHANNEL = [bad("each channel", weight=zeros(5)), bad("each channel", weight=zeros(3, 1, 1))]

ROWS = [
    unary("relu", NUMBERS, exact=True),
    unary("sigmoid"),
    Row("silu", _smooth, lambda x: functional.silu(x), floor=0),
    Row("leaky_relu", _leaky, lambda x, **options: functional.leaky_relu(x, **options), floor=0),
    Row("prelu", _prelus, lambda x, weight: functional.prelu(x, weight), invalid=_NOT_BY_CHANNEL, floor=0),
    Row("log_sigmoid", unary_samples, lambda x: functional.logsigmoid(x), floor=0),
    Row("hard_sigmoid", _ramps, _hard_sigmoid, invalid=[bad("finite", alpha=np.inf)], floor=0.01),
    # In its lower tail, PyTorch's own gelu loses precision to cancellation in 1 + erf.
    Row("gelu", _gelus, _gelu, invalid=[bad("fast", approximate="fast")], floor=0.01),
    Row("softmax", _logits, lambda x, dim: torch.softmax(x, dim), invalid=[bad("dim 2", dim=2)], floor=0),
    Row("log_softmax", _logits, lambda x, dim: torch.log_softmax(x, dim), invalid=[bad("dim -3", dim=-3)]),
]
