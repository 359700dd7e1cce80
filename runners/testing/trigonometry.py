"""Circular and hyperbolic functions, and their inverses."""

from runners.testing.row import Row

ROWS: list[Row] = []
