"""Ops whose results' sizes depend on data."""

from runners.testing.row import Row

ROWS: list[Row] = []
