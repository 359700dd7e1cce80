import random

import pytest

from ir import Origin
from router.tools.view.outline import MAX_CHILDREN, Group, outline


def leaves(nodes):
    assert len(nodes) <= MAX_CHILDREN
    return [leaf for node in nodes for leaf in (leaves(node.children) if isinstance(node, Group) else [node])]


def in_scopes(scopes):
    return outline([Origin("", 0, scope) for scope in scopes])


def test_scopes_nest_and_one_entered_twice_is_two_groups():
    assert in_scopes(["a", "a/b", "a/b", "", "a", "a"]) == [Group("a", [0, Group("b", [1, 2])]), 3, Group("a", [4, 5])]


def test_no_group_has_a_single_child():
    assert in_scopes(["a/b", "a/b", "c"]) == [Group("a/b", [0, 1]), 2]


def test_steps_hold_passes_and_gradients_may_be_accumulated():
    marks = [(1, False), (1, True), (1, False), (1, True), (1, False), (2, False)]
    names = ["forward", "backward", "forward", "backward", "after backward"]
    assert outline([Origin("", 0, "", backward, step) for step, backward in marks]) == [
        Group("step 1", [Group(name, [index], "pass") for index, name in enumerate(names)], "step"),
        Group("step 2", [5], "step"),
    ]


def test_many_ops_from_one_line_are_a_group():
    origins = [Origin("train.py", line) for line in [7] * 2 + [8] * 20]
    assert outline(origins) == [0, 1, Group("train.py:8", list(range(2, 22)), "line")]
    assert outline(origins[2:]) == list(range(20))


@pytest.mark.parametrize("count", [0, 1, 80, 81, 2001, 50_000])
@pytest.mark.parametrize("names", [[""], ["a"], ["", "a", "a/b", "a//", "/", "c/d/e"]])
def test_every_op_appears_once_in_order_and_no_level_is_large(count, names):
    assert leaves(in_scopes(random.Random(0).choices(names, k=count))) == list(range(count))


def test_very_deep_scopes_do_not_overflow_the_stack():
    assert leaves(in_scopes(["a/" * depth for depth in range(1500)])) == list(range(1500))


def test_many_ops_between_modules_are_a_group():
    origins = [Origin("model.py", 1, "head")] * 2 + [Origin("sample.py", line) for line in range(13)]
    assert outline(origins) == [Group("head", [0, 1]), Group("sample.py", list(range(2, 15)), "line")]
