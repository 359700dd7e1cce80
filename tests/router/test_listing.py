import pytest

from router.listing import abridged


@pytest.mark.parametrize(
    ("names", "plain", "counted"),
    [("", "", ""), ("ab", "a, b", "a, b"), ("abcde", "a, b, ...", "a, b and 3 more")],
)
def test_a_list_is_cut_short_only_if_it_is_too_long(names, plain, counted):
    assert abridged(iter(names), 2) == plain
    assert abridged(iter(names), 2, counted=True) == counted
