"""The functions of vectors, over the whole range of each dtype, against the C library in a wider one."""

import numpy as np
import pytest

from router import Client, ops


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "name", ["exp", "log", "log1p", "tanh", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh"]
)
def test_within_a_few_units_in_the_last_place(runner, name, dtype):
    random, info = np.random.default_rng(0), np.finfo(dtype)
    any_bits = random.integers(0, 256, 50_000 * info.bits // 8, np.uint8).view(dtype)
    reach = 1.2 * np.log(info.max)
    with np.errstate(all="ignore"):
        edges = [0, -0.0, 1, -1, np.inf, -np.inf, np.nan, info.max, info.smallest_subnormal, info.smallest_normal]
        x = np.concatenate([any_bits, random.uniform(-reach, reach, 50_000), random.normal(1, 1, 50_000), edges])
        x = x.astype(dtype)
        expected = getattr(np, name)(x.astype(np.longdouble)).astype(dtype)
    with Client(runner) as client:
        found = getattr(ops, name)(client.tensor(x)).numpy()
    assert runner.programs == [[name]]
    np.testing.assert_allclose(found, expected, rtol=4 * info.eps, atol=info.smallest_subnormal)
