import random

import pytest

from router.tools.view.outline import MAX_CHILDREN, Group, outline


def leaves(nodes):
    assert len(nodes) <= MAX_CHILDREN
    return [leaf for node in nodes for leaf in (leaves(node.children) if isinstance(node, Group) else [node])]


def test_scopes_nest_and_one_entered_twice_is_two_groups():
    assert outline(["a", "a/b", "a/b", "", "a", "a"]) == [Group("a", [0, Group("b", [1, 2])]), 3, Group("a", [4, 5])]


def test_no_group_has_a_single_child():
    assert outline(["a/b", "a/b", "c"]) == [Group("a/b", [0, 1]), 2]


@pytest.mark.parametrize("count", [0, 1, 80, 81, 2001, 50_000])
@pytest.mark.parametrize("names", [[""], ["a"], ["", "a", "a/b", "a//", "/", "c/d/e"]])
def test_every_op_appears_once_in_order_and_no_level_is_large(count, names):
    assert leaves(outline(random.Random(0).choices(names, k=count))) == list(range(count))


def test_very_deep_scopes_do_not_overflow_the_stack():
    assert leaves(outline(["a/" * depth for depth in range(1500)])) == list(range(1500))
