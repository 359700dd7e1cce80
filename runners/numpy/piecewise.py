"""Runs a multi-pass function on one cache-sized piece of an array at a time."""

import math
from collections.abc import Callable

import numpy as np

from ir.dtype import Array
from runners.numpy.blocks import unbuffered

_PIECE_BYTES = 128 << 10


def by_elements(function: Callable[[Array, Array], object], x: Array, out: Array | None = None) -> Array:
    """Calls ``function(piece, result)`` on vectors, in memory order. ``out`` may be ``x``."""
    out = np.empty_like(x) if out is None else out
    pieces = np.nditer(
        [x, out],
        ["external_loop", "buffered", "zerosize_ok"],
        [["readonly"], ["writeonly"]],
        buffersize=_PIECE_BYTES // x.itemsize,
    )
    with pieces:
        for piece, result in pieces:
            function(piece, result)
    return out


def by_rows(function: Callable[[Array, Array], object], x: Array, axes: int = 1) -> Array:
    """Calls ``function(piece, result)`` on matrices, each row of which is the last ``axes`` of ``x``."""
    out = np.empty(x.shape, x.dtype)
    if x.size:
        width = math.prod(x.shape[x.ndim - axes :])
        rows, results = x.reshape(-1, width), out.reshape(-1, width)
        step = max(1, 4 * _PIECE_BYTES // (width * x.itemsize))
        with unbuffered():
            for start in range(0, len(rows), step):
                function(rows[start : start + step], results[start : start + step])
    return out


def row_sums(rows: Array) -> Array:
    """The sums along the last axis, which is kept. BLAS is several times faster than ``sum`` if rows are short."""
    if rows.shape[-1] > 4096:
        return np.asarray(rows.sum(-1, keepdims=True))
    return np.asarray(np.vecdot(rows, np.ones(rows.shape[-1], rows.dtype)))[..., None]
