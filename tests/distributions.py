"""Holds an imported model's random numbers to those of its source."""

import numpy as np

COUNT = 20_000


def distance(a, b):
    """Kolmogorov and Smirnov's, between two samples that are rounded to a few digits."""
    a, b = (np.sort(np.asarray(one, float).round(4), None) for one in (a, b))
    points = np.concatenate([a, b])
    return np.abs(np.searchsorted(a, points, "right") / a.size - np.searchsorted(b, points, "right") / b.size).max()


def assert_drawn_alike(client, graph, x, expected):
    """Also that the seed decides the numbers, and is 0 by default."""
    default, zero, other = (client.run(graph, x, **seed).numpy() for seed in ({}, {"seed": 0}, {"seed": 1}))
    assert (default.shape, default.dtype) == (expected.shape, expected.dtype)
    assert max(distance(default, expected), distance(other, expected)) < 0.02  # For COUNT, the 0.1% level is 0.0195.
    np.testing.assert_array_equal(default, zero)
    assert (default != other).mean() > 0.3
