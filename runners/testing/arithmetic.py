"""Rows for arithmetic."""

from typing import Any

import numpy as np

from ir import DType
from runners.testing.draw import Draw
from runners.testing.elementwise import as_tensor, binary, binary_samples, unary
from runners.testing.reference import torch
from runners.testing.row import ANY, FLOATS, NUMBERS, Row, Samples, bad, zeros


def _divisions(draw: Draw) -> Samples:
    for sample in binary_samples(draw):
        if draw.dtype.is_integer and isinstance(divisor := sample["rhs"], np.ndarray):
            sample["rhs"] = draw.array(np.where(divisor == 0, 7, divisor))
        yield sample


def _powers(draw: Draw) -> Samples:
    yield {"lhs": draw.positive(draw.batch, 3, 5), "rhs": draw(5) if draw.dtype.is_float else draw.tied(5)}
    yield {"lhs": 2, "rhs": draw.positive(draw.batch, 3)}
    for exponent in (0, 1, 2, 3, *((0.5, -0.5, -1, -2, 1.7) if draw.dtype.is_float else ())):
        yield {"lhs": draw(draw.batch, 9), "rhs": exponent}
    if draw.dtype.is_float:
        yield {"lhs": draw.edges()[:, None], "rhs": draw.edges()}
        yield {"lhs": 2, "rhs": draw.array(np.arange(-110, 110, 3.7))}
        yield from ({"lhs": draw.magnitudes(20), "rhs": exponent} for exponent in (2, 3, 0.5, -1, 1.7))
    elif draw.dtype is not DType.U8:
        yield {"lhs": draw.array([[-2], [-1], [1], [3]]), "rhs": draw.array([-3, -2, -1, 0, 3])}


def _clamps(draw: Draw) -> Samples:
    yield {"x": draw(draw.batch, 7), "min": 0, "max": draw.number}
    yield {"x": draw.edges(), "min": 1}
    yield {"x": draw.edges()[:, None], "max": draw.edges()}
    yield {"x": draw(draw.batch, 1, 7), "min": draw(3, 1), "max": draw.number}
    yield {"x": draw(5), "min": 2, "max": 1}


def _clamp(x: Any, min: Any = None, max: Any = None) -> Any:
    return torch.clamp(x, as_tensor(min, x), as_tensor(max, x))


_BY_ZERO = [
    bad("zero", lhs=np.array([4, 5], np.int32), rhs=np.array([2, 0], np.int32)),
    bad("zero", lhs=np.array([4, 5], np.uint8), rhs=0),
    bad("zero", lhs=7, rhs=np.array([0], np.int64)),
]

ROWS = [
    binary("add", "add", ANY),
    binary("sub", "sub", NUMBERS),
    binary("mul", "mul", ANY),
    binary("div", "div", FLOATS),
    binary("floor_div", "floor_divide", NUMBERS, _divisions, faults=_BY_ZERO),
    binary("remainder", "remainder", NUMBERS, _divisions, faults=_BY_ZERO),
    binary("pow", "pow", NUMBERS, _powers),
    binary("maximum", "maximum", ANY, exact=True),
    binary("minimum", "minimum", ANY, exact=True),
    *(unary(name, NUMBERS, exact=True) for name in ("neg", "abs", "sign", "floor", "ceil", "trunc", "round")),
    *map(unary, ("sqrt", "rsqrt", "reciprocal", "exp", "log", "log1p", "erf", "sin", "cos", "tanh")),
    Row("clamp", _clamps, _clamp, NUMBERS, [bad("None", min=None, max=None), bad("[3]", min=zeros(3))], exact=True),
]
