"""Writes to inputs that share memory, and views by address."""

import pytest
import torch

import ir
import router
from tests.router.importers.torch.compiling.tools import compiled


def matrix():
    return torch.arange(16.0).view(4, 4).clone()


def check(ours, function, *layouts):
    mine, theirs = matrix(), matrix()
    found, expected = ours(*(layout(mine) for layout in layouts)), function(*(layout(theirs) for layout in layouts))
    torch.testing.assert_close((found, mine), (expected, theirs))


def write_after_a_break(x):
    row = x[0]
    torch._dynamo.graph_break()
    row += 1
    return x * 2, row, x


def add_to_first(first, second):
    return first.add_(1) + second


@pytest.mark.parametrize("dynamic", [None, True])
def test_a_write_after_a_break_reaches_the_base(tmp_path, dynamic):
    ours = compiled(write_after_a_break, dynamic, record=tmp_path / "run.ops")
    for rows in (4, 3, 2):
        check(ours, write_after_a_break, lambda x: x[:rows])  # noqa: B023
    assert {"add", "mul"} <= {op.name for op in ir.load(tmp_path / "run.ops").ops}


@pytest.mark.parametrize("layout", [lambda x: x[:, ::2], lambda x: x.T, lambda x: x[1:, 1:]])
@pytest.mark.parametrize("offset", [None, 3])
def test_as_strided_reads_the_memory_of_a_strided_input(layout, offset):
    def function(x):
        return x.as_strided((2, 3), (4, 1), offset) * 2

    check(compiled(function), function, layout)


def test_inputs_may_overlap_otherwise_on_each_call():
    """Dynamo does not guard on where its inputs lie."""
    ours = compiled(add_to_first)
    for first in (lambda x: x[:2].clone(), lambda x: x[:2], lambda x: x[2:], lambda x: x[1:3]):
        for second in (lambda x: x[2:], lambda x: x[1:3]):
            check(ours, add_to_first, first, second)


@pytest.mark.parametrize(
    ("function", "layouts", "reason"),
    [
        (lambda a, b: (a.add_(1), b[1:]), [lambda x: x, lambda x: x.T], "overlaps another"),
        (lambda a, b: (a.neg_(), b * 2), [lambda x: x, lambda x: x[1:3, 1:]], "overlaps another"),
        (lambda a: a.neg_().as_strided((2, 2), (3, 1)) * 2, [lambda x: x[:, ::2]], "as_strided"),
        (lambda a: a.as_strided((2, 2), (3, 1)).mul_(2), [lambda x: x[:, ::2]], "as_strided"),
        (lambda a: a[0].add_(1) + a, [lambda x: x[1].expand(3, 4)], "overlaps itself"),
        (lambda a: a.unfold(0, 1, 2).mul_(2), [lambda x: x], "gaps"),
    ],
)
def test_a_write_that_cannot_be_traced_runs_in_pytorch_or_is_refused(function, layouts, reason):
    with pytest.warns(UserWarning, match=rf"test_aliases\.py.*{reason}"):
        check(compiled(function, strict=False), function, *layouts)
    x = matrix()
    with pytest.raises(router.CaptureError, match=reason):
        compiled(function)(*(layout(x) for layout in layouts))
    assert x.equal(matrix())


def test_a_cache_that_pytorch_changes_between_calls_is_sent_again():
    def function(cache, place):
        cache[place] += 1
        return cache.sum(0)

    ours, mine, theirs = compiled(function), matrix(), matrix()
    for change in (lambda x: x, lambda x: x.mul_(2), lambda x: x.data[0].zero_(), lambda x: x.numpy().fill(3)):
        change(mine), change(theirs)
        torch.testing.assert_close((ours(mine, torch.tensor([1])), mine), (function(theirs, torch.tensor([1])), theirs))


def test_a_tensor_of_any_size_crosses_a_break_beside_its_view():
    def function(x):
        y = x.flip(0)
        halves = y.reshape(2, -1)
        torch._dynamo.graph_break()
        return halves, y[1:]

    ours = compiled(function, dynamic=True)
    for rows in (4, 3):
        check(ours, function, lambda x: x[:rows, ::2])  # noqa: B023


@pytest.mark.parametrize("view", [lambda x: x.chunk(2, -1)[0], lambda x: x.unbind()[1], lambda x: x.view(-1)])
def test_a_view_of_a_strided_input_that_is_written_through_another(view):
    def function(x):
        result = view(x)
        x[None][0] *= -1
        return result

    ours = compiled(function, dynamic=True)
    for rows in (4, 3):
        check(ours, function, lambda x: x[:rows, ::2])  # noqa: B023
