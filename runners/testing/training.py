"""Rows for ops that only training needs."""

from typing import Any

import numpy as np

from runners.testing.draw import Draw
from runners.testing.elementwise import unary_samples
from runners.testing.reference import functional
from runners.testing.row import ANY, Row, Samples, bad, out_of_range, zeros


def _losses(draw: Draw) -> Samples:
    yield {"x": draw(draw.batch, 7), "target": draw.indices(7, draw.batch), "weight": draw.positive(7)}
    yield {"x": draw(5), "target": draw.indices(5, dtype="u8")}
    yield {"x": draw(3, 4), "target": np.array([1, -100, 3])}
    yield {"x": draw(2, 4), "target": np.array([-100, -100])}
    yield {"x": draw.array([[1000, -1000, 996], [0, -np.inf, 1]]), "target": np.array([2, 0])}
    for reduction in ("mean", "sum", "none"):
        for soft in (False, True):
            classes, sizes = draw.size(2, 6), draw.sizes(draw.size(0, 2), 2, 4)
            shape = (2 * draw.batch, classes, *sizes)
            hard = {"target": draw.indices(classes, shape[0], *sizes, dtype="i32"), "ignore_index": draw.size(-1, 1)}
            yield ({"target": draw.array(draw.rng.random(shape))} if soft else hard) | {
                "x": draw(*shape),
                "weight": draw.maybe(draw.positive(classes)),
                "reduction": reduction,
                "label_smoothing": draw.choice(0.0, 0.2),
            }


def _cross_entropy(x: Any, target: Any, **options: Any) -> Any:
    return functional.cross_entropy(x, target if target.is_floating_point() else target.long(), **options)


_INVALID = [
    bad("rank 0", x=zeros()),
    bad("target is i64[3]", target=zeros(3, dtype="i64")),
    bad("weight is f32[2]", weight=zeros(2)),
    bad("'batchmean'", reduction="batchmean"),
    bad("1.5", label_smoothing=1.5),
]

ROWS = [
    Row("cross_entropy", _losses, _cross_entropy, invalid=_INVALID, faults=out_of_range("target", 7, 2)),
    Row("stop_gradient", unary_samples, lambda x: x, ANY, exact=True),
]
