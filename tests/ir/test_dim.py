"""Arithmetic on named sizes, against the same arithmetic on Python's ints."""

import copy
import itertools
import math
import operator
import pickle
import random

import numpy as np
import pytest

import ir
from ir import Dim
from ir.dim import RELATIONS, Condition, bounds, ceil_div, evaluate, maximum, minimum, recording
from router import CaptureError

A, B, C = Dim("a", 0, 6), Dim("b", 1, 5), Dim("c", 2, 4)
POINTS = [dict(zip("abc", point, strict=True)) for point in itertools.product(range(7), range(1, 6), range(2, 5))]
OPERATIONS = [
    *(operator.add, operator.sub, operator.mul),
    *((minimum, min), (maximum, max), operator.floordiv, operator.mod, (ceil_div, lambda a, b: math.ceil(a / b))),
]


def random_size(draw, depth):
    """An expression, and its value at each of POINTS."""
    if not depth or draw.random() < 0.15:
        leaf = draw.choice([A, A, B, C, draw.randint(-4, 7)])
        return leaf, [leaf if type(leaf) is int else point[leaf.name] for point in POINTS]
    (left, lefts), (right, rights) = random_size(draw, depth - 1), random_size(draw, draw.randrange(depth))
    operation = draw.choice(OPERATIONS[:5] if 0 in rights else OPERATIONS)
    ours, pythons = operation if isinstance(operation, tuple) else (operation, operation)
    return ours(left, right), list(map(pythons, lefts, rights))


@pytest.mark.parametrize("seed", range(8))
def test_an_expression_has_pythons_value_within_its_bounds_and_prints_as_python(seed):
    draw = random.Random(seed)
    for _ in range(150):
        size, values = random_size(draw, 4)
        assert [evaluate(size, point) for point in POINTS] == values, size
        low, high = bounds(size)
        assert low <= min(values)
        assert max(values) <= high, size
        index = draw.randrange(len(POINTS))
        assert eval(str(size), dict(POINTS[index])) == values[index]
        partly = evaluate(size, {"a": POINTS[index]["a"]})
        assert evaluate(partly, POINTS[index]) == values[index]


@pytest.mark.parametrize("seed", range(4))
def test_a_comparison_is_decided_only_where_all_values_agree(seed):
    draw, decided = random.Random(seed), 0
    for _ in range(200):
        (left, lefts), (right, rights) = random_size(draw, 3), random_size(draw, 2)
        for compare in RELATIONS.values():
            if type(answer := compare(left, right)) is not Condition:
                decided += 1
                assert set(map(compare, lefts, rights)) == {answer}, (left, right)
    assert decided > 200


def test_equal_expressions_have_one_form():
    n, m = Dim("n"), Dim("m", max=512)
    pairs = [
        ((n + m) * (n - m), n * n - m * m),
        (n * m * 384 // (12 * n), 32 * m),
        ((n + 1) * (m + 2) // (n + 1), m + 2),
        (((n - 1) // 2 + 1 - 1) // 2 + 1, (n + 3) // 4),
        (minimum(m, 512), m),
        (maximum(maximum(n - 2, 0) - 1, 0), maximum(0, n - 3)),
        (minimum(n // 2, n), n // 2),
        (maximum(n - 3, 0) + minimum(n, 3), n),
        (maximum(n, m) - maximum(m - n, 0), n),
        (2 * n % 2, 0),
        (np.int64(2) * n - n - n, 0),
    ]
    for found, expected in pairs:
        assert (str(found), hash(found), type(found)) == (str(expected), hash(expected), type(expected))


def test_python_cannot_take_what_the_range_leaves_open():
    n = Dim("n", 2, 8)
    assert n > 1
    assert n <= 8
    assert n != 9
    assert n != 2.5
    assert n < 8.5
    assert n < math.inf
    assert bool(n)
    assert n % 2 < 2
    assert int(n * 0 + 3) == len(range(Dim("fixed", 3, 3))) == 3
    for use in (int, float, range, math.sqrt, np.zeros, lambda n: n / 2, lambda n: n**-0.5, lambda n: bool(n > 4)):
        with pytest.raises(CaptureError, match=r"named size n \(2 to 8\)"):
            use(n)


def test_outside_a_capture_sizes_are_equal_only_if_they_are_one_expression():
    n = Dim("n")
    assert (n, 3) == (Dim("n"), 3)
    assert n != Dim("m")
    assert n not in (1, 2, Dim("n", max=4))
    with recording(), pytest.raises(CaptureError, match="whether n == 1"):
        bool((n, 3) == (1, 3))


def test_a_dim_is_a_value():
    n = Dim("n", 0, 9)
    assert (n.name, n.min, n.max, Dim("m").min, Dim("m").max) == ("n", 0, 9, 1, None)
    assert pickle.loads(pickle.dumps(n // 2)) == copy.deepcopy(n // 2) == n // 2
    assert ir.Spec(("batch", n, 3)).shape == (Dim("batch"), n, 3)
    assert str(ir.Spec("batch", "i64")) == "i64[batch]"


@pytest.mark.parametrize(
    "arguments", [("",), ("a b",), ("a\x1b",), (3,), ("n" * 200,), ("n", -1), ("n", 3, 2), ("n", 1.5), ("n", 1, "2")]
)
def test_a_bad_name_or_range_is_refused(arguments):
    with pytest.raises(ir.InvalidOpError, match="size"):
        Dim(*arguments)


def test_a_power_takes_a_modulus():
    assert evaluate(pow(Dim("n"), 2, 7), {"n": 4}) == pow(4, 2, 7)


def test_a_common_factor_does_not_hide_which_size_is_larger():
    batch, length = Dim("batch"), Dim("length")
    assert (batch * length >= batch) is True
    assert str(maximum(8 * batch, 8 * batch * length * length)) == "8*batch*length*length"
