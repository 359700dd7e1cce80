"""Rows for normalisations."""

from typing import Any

from runners.testing.draw import Draw
from runners.testing.reference import as_list, functional
from runners.testing.row import Row, Samples, bad, zeros


def _large(draw: Draw, *shape: int) -> Any:
    """Values whose squares overflow f16."""
    return draw.array(400 + 100 * draw.rng.standard_normal(shape))


def _batches(draw: Draw) -> Samples:
    for sizes, options in (([4, 5], {}), ([], {}), (draw.sizes(draw.size(1, 3), 1, 5), {"epsilon": 0.5})):
        statistics = {"gamma": draw(3), "beta": draw(3), "mean": draw(3), "variance": draw.positive(3)}
        yield {"x": draw(draw.batch, 3, *sizes)} | statistics | options


def _batch_norm(x: Any, gamma: Any, beta: Any, mean: Any, variance: Any, epsilon: float = 1e-5) -> Any:
    return functional.batch_norm(x, mean, variance, gamma, beta, eps=epsilon)


def _layers(draw: Draw) -> Samples:
    yield {"x": draw(draw.batch, 3, 8), "gamma": draw(8), "beta": draw(8)}
    size = draw.size(3, 40)
    yield {"x": draw(size), "gamma": draw(size), "epsilon": 0.5}
    yield {"x": _large(draw, draw.batch, 300), "gamma": draw(300)}
    yield {"x": draw.array([[2, 2, 2, 2]]), "gamma": draw(4), "beta": draw(4)}


def _layer_norm(x: Any, gamma: Any, beta: Any = None, epsilon: float = 1e-5) -> Any:
    return functional.layer_norm(x, gamma.shape, gamma, beta, epsilon)


def _roots(draw: Draw) -> Samples:
    yield {"x": draw(draw.batch, 3, 8), "normalized_shape": 8, "weight": draw(8)}
    sizes = draw.sizes(2, 1, 6)
    yield {"x": draw(draw.batch, *sizes), "normalized_shape": sizes, "weight": draw.maybe(draw(*sizes)), "eps": 0.5}
    yield {"x": _large(draw, 300), "normalized_shape": [300]}
    yield {"x": draw.array([0, 0, 0]), "normalized_shape": 3}


def _rms_norm(x: Any, normalized_shape: Any, **options: Any) -> Any:
    return functional.rms_norm(x, as_list(normalized_shape, 1), **options)


def _groups(draw: Draw) -> Samples:
    yield {"x": draw(draw.batch, 6, 4, 5), "num_groups": 3, "weight": draw(6), "bias": draw(6)}
    yield {"x": draw(draw.batch, 8), "num_groups": 2, "weight": draw(8), "eps": 0.5}
    yield {"x": draw(draw.batch, 4, *draw.sizes(3, 2, 4)), "num_groups": draw.choice(1, 4), "bias": draw(4)}
    yield {"x": _large(draw, draw.batch, 2, 150), "num_groups": 1}


def _group_norm(x: Any, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Any:
    return functional.group_norm(x, num_groups, x.new_ones(x.shape[1]) if weight is None else weight, bias, eps)


ROWS = [
    Row(
        "batch_norm",
        _batches,
        _batch_norm,
        invalid=[bad("rank 1", x=zeros(3)), bad("variance is f32[4]", variance=zeros(4)), bad("-1", epsilon=-1)],
    ),
    Row(
        "layer_norm",
        _layers,
        _layer_norm,
        invalid=[bad("rank 0", x=zeros()), bad("f32[3,8]", gamma=zeros(3, 8)), bad("f32[3]", beta=zeros(3))],
    ),
    Row(
        "rms_norm",
        _roots,
        _rms_norm,
        invalid=[bad("[3]", normalized_shape=3), bad("f32[3]", weight=zeros(3)), bad("-1", eps=-1)],
    ),
    Row(
        "group_norm",
        _groups,
        _group_norm,
        invalid=[bad("num_groups=4", num_groups=4), bad("f32[3]", weight=zeros(3)), bad("rank 1", x=zeros(6))],
    ),
]
