"""Rows for ops on bits."""

import numpy as np

from ir import DType
from runners.testing.draw import Draw
from runners.testing.elementwise import binary, binary_samples, unary
from runners.testing.row import Samples

_INTEGERS = (DType.I32, DType.I64, DType.I8, DType.I16, DType.U8)
_BITS = (*_INTEGERS, DType.BOOL)


def _shifts(draw: Draw) -> Samples:
    yield from binary_samples(draw)
    yield {"lhs": draw.array([*draw.edges(), *draw(4)])[:, None], "rhs": draw.array(np.arange(-2, 67))}
    yield {"lhs": draw.edges(), "rhs": 100}


ROWS = [
    *(binary(name, name, _BITS) for name in ("bitwise_and", "bitwise_or", "bitwise_xor")),
    unary("bitwise_not", _BITS),
    *(binary(name, name, _INTEGERS, _shifts) for name in ("bitwise_left_shift", "bitwise_right_shift")),
]
