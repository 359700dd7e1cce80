"""Sorting."""

from runners.testing.row import Row

ROWS: list[Row] = []
