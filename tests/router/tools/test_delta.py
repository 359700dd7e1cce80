import tracemalloc

import numpy as np
import pytest

import ir
from router.tools.delta import CHUNK, delta_of


def test_the_size_of_a_change_over_several_pieces(normal):
    old = normal(3, CHUNK)
    new = old.copy()
    new[0, 5] += 0.25
    new[2, 7] -= 2
    delta, gaps = delta_of(old, new), old.astype(np.float64) - new
    assert (delta.size, delta.changed, delta.index, delta.max_abs) == (3 * CHUNK, 2, (2, 7), gaps[2, 7])
    assert delta.relative == pytest.approx(np.linalg.norm(gaps) / np.linalg.norm(old.astype(np.float64)))
    assert delta_of(old.T, new.T).index == (7, 2)


@pytest.mark.parametrize("dtype", ir.DType)
def test_every_dtype(dtype):
    old, new = (np.array(values).astype(dtype.numpy) for values in ([1, 1, 0], [1, 0, 0]))
    assert delta_of(old, old.copy()) is None
    assert delta_of(old, old.astype(np.float64)) is None
    assert str(delta_of(old, new)) == "1 of 3 values differ, by at most 1 at [1], relative norm 0.707"


def test_awkward_values():
    assert delta_of(np.array([np.nan, np.inf]), np.array([-np.nan, np.inf])) is None
    assert delta_of(np.array(0.0), np.array(-0.0)).changed == 1
    assert delta_of(np.array([2**62]), np.array([2**62 + 1])).max_abs == 1
    assert delta_of(np.array([-(2**63)]), np.array([2**63 - 1])).max_abs == 2.0**64
    assert delta_of(np.array([1e200]), np.array([2e200])).relative == 1
    delta = delta_of(np.array([1.0, 2.0, np.inf]), np.array([np.nan, 2.5, 0]))
    assert (delta.changed, delta.nonfinite, delta.max_abs, delta.index) == (3, 2, 0.5, (1,))


def test_memory_does_not_grow_with_the_arrays():
    old, new = (np.broadcast_to(np.float32(value), (32 * CHUNK,)) for value in (1, 2))
    tracemalloc.start()
    try:
        assert delta_of(old, new).changed == old.size
        assert tracemalloc.get_traced_memory()[1] < old.nbytes / 2
    finally:
        tracemalloc.stop()
