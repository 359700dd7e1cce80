import numpy as np
import pytest

import ir
from router import Client

ARRAY = np.arange(60, dtype=np.float32).reshape(3, 4, 5)
S = np.s_


@pytest.mark.parametrize(
    "subscript",
    [
        S[1], S[-1], S[1:, None], S[..., -2], S[::-1], S[:, 3:0:-2], S[None, ..., None], S[2:1], S[1, 2, 3],
        S[:, :, ::7], S[[2, 0]], S[:, np.array([[1, 3], [0, 0]])], S[1, [0, 2]], S[()], S[-10:10],
    ],
    ids=repr,
)  # fmt: skip
def test_subscripts_read_as_in_numpy(subscript):
    np.testing.assert_array_equal(Client().tensor(ARRAY)[subscript].numpy(), ARRAY[subscript], strict=True)


@pytest.mark.parametrize(
    "subscript",
    [S[3], S[0, -5], S[0, 0, 0, 0], S[..., ...], S[::0], S[1.5], S[True], S[[0], [1]], S[0, :, [1]]],
    ids=repr,
)
def test_bad_subscripts_are_refused(subscript):
    with pytest.raises(ir.InvalidOpError):
        Client().tensor(ARRAY)[subscript]


def test_operators_work_from_either_side():
    x = Client().tensor(ARRAY + 1)
    a = ARRAY + 1
    for expression in (
        lambda t: 2 - t, lambda t: a / t, lambda t: t // 7, lambda t: 100 % t, lambda t: -t**2, lambda t: a[0].T @ t,
        lambda t: (t > 3) & ~(t >= 9) | (a == t * 2), lambda t: t.reshape(6, 10).T,
    ):  # fmt: skip
        np.testing.assert_array_equal(expression(x).numpy(), expression(a), strict=True)
