"""Sampling an image at given positions."""

from runners.testing.row import Row

ROWS: list[Row] = []
