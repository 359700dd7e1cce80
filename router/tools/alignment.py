"""Pairs the items of two sequences, in order, so that the pairs are as similar as possible (sequence alignment)."""

import math
from collections.abc import Hashable, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ir.dtype import Array

Features = tuple[Hashable, ...]

_FIRST_SLACK = 16
_MAX_SLACK = 4096


def align(a: Sequence[Features], b: Sequence[Features], weights: Sequence[int]) -> list[tuple[int, int]]:
    """The positions of the pairs. A pair must match in its first feature, and scores the weight of each that matches.

    The total is the highest there is, unless that would take skipping over 4096 items of the shorter sequence.
    """
    if len(a) > len(b):
        return [(i, j) for j, i in align(b, a, weights)]
    head = next((i for i in range(len(a)) if a[i] != b[i]), len(a))
    tail = next((i for i in range(len(a) - head) if a[~i] != b[~i]), len(a) - head)
    middle = _best_pairs(a[head : len(a) - tail], b[head : len(b) - tail], weights) if head + tail < len(a) else []
    return [
        *((i, i) for i in range(head)),
        *((head + i, head + j) for i, j in middle),
        *((len(a) - i, len(b) - i) for i in range(tail, 0, -1)),
    ]


def _best_pairs(short: Sequence[Features], long: Sequence[Features], weights: Sequence[int]) -> list[tuple[int, int]]:
    codes: dict[Hashable, int] = {}
    coded = [
        np.array([[codes.setdefault(feature, len(codes)) for feature in item] for item in items], np.int32).T
        for items in (short, long)
    ]
    band = _Band(coded[0], coded[1], weights, _FIRST_SLACK)
    # A path that leaves the band skips more than its slack, so what has been lost so far bounds the slack needed.
    needed = len(short) - band.score // sum(weights)
    if needed > _FIRST_SLACK:
        band = _Band(coded[0], coded[1], weights, min(needed, _MAX_SLACK))
    return band.pairs()


class _Band:
    """The dynamic programming table near its diagonal. Only checkpoint rows are kept, and the rest are recomputed.

    Entry ``k`` of row ``i`` has the best score for ``i`` items of the short sequence and ``i + k - slack`` of the long.
    """

    def __init__(self, short: Array, long: Array, weights: Sequence[int], slack: int) -> None:
        self._short, self._weights, self._slack = short, weights, slack
        self._end = long.shape[1] - short.shape[1] + slack
        padded = np.pad(np.ascontiguousarray(long), ((0, 0), (slack, slack)), constant_values=-1)
        self._windows = sliding_window_view(padded, self._end + slack + 1, axis=1)
        self._stride = math.isqrt(short.shape[1])
        self._checkpoints: dict[int, Array] = {}
        row = np.zeros(self._windows.shape[2], np.int32)
        for start in range(0, short.shape[1], self._stride):
            self._checkpoints[start] = row
            row = self._rows(start)[-1].copy()
        self.score = int(row[self._end])

    def pairs(self) -> list[tuple[int, int]]:
        found, k = [], self._end
        for start in reversed(self._checkpoints):
            rows = self._rows(start)
            for i in reversed(range(len(rows) - 1)):
                above, row = rows[i], rows[i + 1]
                k = int(row.searchsorted(row[k]))
                if k + 1 < len(row) and above[k + 1] == row[k]:
                    k += 1
                elif above[k] < row[k]:
                    found.append((start + i, start + i + k - self._slack))
        return found[::-1]

    def _rows(self, start: int) -> Array:
        """The checkpoint row ``start``, and those up to the next."""
        block = slice(start, start + self._stride)
        agree = self._short[:, block, None] == self._windows[:, block]
        scores = agree[0] * sum(match * np.uint8(weight) for match, weight in zip(agree, self._weights, strict=True))
        rows = np.empty((len(scores) + 1, scores.shape[1]), np.int32)
        rows[0] = self._checkpoints[start]
        for above, row, score in zip(rows, rows[1:], scores, strict=False):
            np.add(above, score, out=row)
            np.maximum(row[:-1], above[1:], out=row[:-1])
            np.maximum.accumulate(row, out=row)
        return rows
