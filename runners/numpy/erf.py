"""The error function, which NumPy lacks."""

import functools
import math

import numpy as np

from ir.dtype import Array

ATANH_ERF = (
    1.482330341e-07,
    -5.782207339e-06,
    8.833728944e-05,
    -6.215976466e-04,
    -1.899218231e-04,
    0.1027684211,
    1.128379298,
)
"""``erf(z)`` is within 8e-8 of ``tanh(z * P(z * z))`` for this ``P``, a minimax fit with its highest power first."""

_NODES_PER_UNIT, _LAST_NODE, _TERMS = 64, 6, 8


def odd_polynomial(x: Array, coefficients: tuple[float, ...]) -> Array:
    """``x * P(x * x)``."""
    squares: Array = x * x
    out = squares * coefficients[0]
    for coefficient in coefficients[1:-1]:
        out += coefficient
        out *= squares
    out += coefficients[-1]
    out *= x
    return out


def erf(x: Array) -> Array:
    """Accurate to the precision of ``x``, which is f32 or f64."""
    if x.dtype == np.float32:
        return np.asarray(np.tanh(odd_polynomial(x, ATANH_ERF)))
    distance = np.minimum(np.abs(x), _LAST_NODE)
    node = np.rint(np.nan_to_num(distance) * _NODES_PER_UNIT).astype(np.intp)
    distance -= node / _NODES_PER_UNIT
    out = np.zeros_like(x)
    for terms in _taylor_table():
        out *= distance
        out += terms.take(node)
    return np.asarray(np.copysign(out, x))


@functools.cache
def _taylor_table() -> list[Array]:
    """The Taylor series of erf at each node, highest power first. Its derivatives are Hermite functions."""
    nodes = np.arange(_LAST_NODE * _NODES_PER_UNIT + 1) / _NODES_PER_UNIT
    slope = 2 / math.sqrt(math.pi) * np.exp(-nodes * nodes)
    table = [np.array(list(map(math.erf, nodes)))]
    previous, hermite = np.zeros_like(nodes), np.ones_like(nodes)
    for power in range(1, _TERMS):
        table.append((-1) ** (power - 1) * hermite * slope / math.factorial(power))
        previous, hermite = hermite, 2 * nodes * hermite - 2 * (power - 1) * previous
    return table[::-1]
