"""Rows for random numbers, whose references compute the definition with Python's integers."""

import math
from typing import Any

import numpy as np

from runners.testing.draw import Draw
from runners.testing.reference import torch
from runners.testing.row import Row, Samples, bad, zeros


def _mix(word: int) -> int:
    word %= 2**64
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    word = (word ^ word >> 27) * 0x94D049BB133111EB % 2**64
    return word ^ word >> 31


def _fractions(seed: Any, count: int, bits: int) -> Any:
    key = _mix(seed.item())
    words = [_mix(key + (place + 1) * 0x9E3779B97F4A7C15) for place in range(count)]
    return torch.tensor([(word >> 64 - bits) / 2**bits for word in words], dtype=torch.float64)


def _uniform(seed: Any, shape: tuple[int, ...], dtype: str) -> Any:
    return _fractions(seed, math.prod(shape), {"f64": 53, "f32": 24, "f16": 11, "bf16": 8}[dtype]).reshape(shape)


def _normal(seed: Any, shape: tuple[int, ...], dtype: str) -> Any:
    fractions = _fractions(seed, 2 * math.prod(shape), 53)
    return (torch.sqrt(-2 * torch.log(1 - fractions[::2])) * torch.cos(2 * math.pi * fractions[1::2])).reshape(shape)


def _dropout(x: Any, rate: float, seed: Any) -> Any:
    return torch.where(_uniform(seed, x.shape, "f32") >= rate, x / (1 - rate), 0)


def _draws(draw: Draw) -> Samples:
    for seed, shape in ((0, (draw.batch, 33)), (-1, ()), ([2**63 - 1], (5,)), (draw.size(1, 2**62), (3, 1, 7))):
        yield {"seed": np.array(seed, np.int64), "shape": shape, "dtype": str(draw.dtype)}


def _dropouts(draw: Draw) -> Samples:
    for rate in (0.3, 0.0, 0.9, 1.0):
        yield {"x": draw(draw.batch, 3, 4, 5), "rate": rate, "seed": draw.indices(2**62)}
    yield {"x": draw.array([np.nan, np.inf] * 8), "rate": 0.5, "seed": np.array([-7], np.int64)}


_SEEDS = [bad("seed i32[]", seed=zeros(dtype="i32")), bad("seed i64[2]", seed=zeros(2, dtype="i64"))]

ROWS = [
    Row("uniform", _draws, _uniform, invalid=[*_SEEDS, bad("-3", shape=(-3,))], exact=True),
    Row("normal", _draws, _normal, invalid=[*_SEEDS, bad("-3", shape=(-3,))]),
    Row("dropout", _dropouts, _dropout, invalid=[*_SEEDS, bad("1.5", rate=1.5), bad("-0.1", rate=-0.1)]),
]
