"""Bitwise ops and shifts."""

from runners.testing.row import Row

ROWS: list[Row] = []
