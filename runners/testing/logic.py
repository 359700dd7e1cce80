"""Rows for comparisons, logic and ``where``."""

from typing import Any

from runners.testing.draw import Draw
from runners.testing.elementwise import as_tensor, binary, unary
from runners.testing.reference import torch
from runners.testing.row import ANY, Row, Samples, bad, zeros


def _choices(draw: Draw) -> Samples:
    yield {"condition": draw.mask(draw.batch, 5), "lhs": draw(draw.batch, 5), "rhs": draw(5)}
    yield {"condition": draw.mask(draw.batch, 3, 1), "lhs": draw.number, "rhs": draw.edges()}
    yield {"condition": draw.mask(), "lhs": draw(draw.batch, 3), "rhs": draw.number}
    yield {"condition": draw.mask(draw.batch, 4), "lhs": draw.number, "rhs": False}


def _where(condition: Any, lhs: Any, rhs: Any) -> Any:
    if torch.is_tensor(lhs) or torch.is_tensor(rhs):
        lhs, rhs = as_tensor(lhs, rhs), as_tensor(rhs, lhs)
    return torch.where(condition, lhs, rhs)


_INVALID = [bad("f32[2,5]", condition=zeros(2, 5)), bad("[3]", condition=zeros(3, dtype="bool"))]

ROWS = [
    binary("equal", "eq", ANY),
    *(binary(name, name, ANY) for name in ("not_equal", "less", "less_equal", "greater", "greater_equal")),
    *(binary(name, name, ANY) for name in ("logical_and", "logical_or", "logical_xor")),
    *(unary(name, ANY) for name in ("logical_not", "isnan", "isinf")),
    Row("where", _choices, _where, ANY, _INVALID, exact=True),
]
