"""Tensors as users have them, and writes through views, by `from_torch` and `torch.compile`, against eager mode."""

import itertools

import numpy as np
import pytest
import torch

import ir
import router
from router.importers.torch.arrays import overlaps_itself

LAYOUTS = {
    "sliced": lambda base: base[:, :2],
    "dense": lambda base: base,
    "transposed": lambda base: base.T,
    "offset": lambda base: base[2:],
    "stepped": lambda base: base[::2, 1::2],
    "expanded": lambda base: base[1].expand(3, 4),
    "overlapping": lambda base: base.view(-1).unfold(0, 4, 2),
    "0-d": lambda base: base[1, 2],
    "empty": lambda base: base[:0],
}
SHARING = ("expanded", "overlapping")


def base():
    return torch.arange(16.0).view(4, 4).clone()


def contiguous(x):
    y = x.contiguous()
    y += 1
    return (x + y,)


def copies_or_views(x):
    """Each of these is a view for some strides, and a copy for others."""
    results = []
    for y in (x.reshape(-1), x.flatten(), x.to(memory_format=torch.contiguous_format), x.t().contiguous(), x.ravel()):
        y.mul_(2).add_(1)
        results += [x * 1, y * 1]
    return tuple(results)


def reads(x):
    return x * 2, x.reshape(-1).cumsum(0), x.t() * x.data.t(), x.clone().add_(x), x.sum(-1)


@pytest.fixture(params=["from_torch", "compile"])
def through(request, client, as_module):
    """Gives the results of a function on its tensors, and whether writes are to reach them."""

    def run(function, *args):
        if request.param == "compile":
            return torch.compile(function, backend="opstream")(*args)
        graph = router.from_torch(as_module(function), *args)
        return tuple(torch.tensor(out.numpy()) for out in client.run(graph, *(one.numpy() for one in args)))

    run.writes_back = request.param == "compile"
    yield run
    torch.compiler.reset()


def check(through, function, *layouts):
    ours, theirs = base(), base()
    expected = function(*(layout(theirs) for layout in layouts))
    torch.testing.assert_close(through(function, *(layout(ours) for layout in layouts)), expected, rtol=0, atol=0)
    assert ours.equal(theirs if through.writes_back else base())


def wide(names, quick):
    return [name if name in quick else pytest.param(name, marks=pytest.mark.exhaustive) for name in names]


@pytest.mark.parametrize("layout", wide(LAYOUTS, ["sliced", "0-d"]))
def test_contiguous_copies_where_pytorch_does(through, layout):
    check(through, contiguous, LAYOUTS[layout])


@pytest.mark.parametrize("layout", wide(LAYOUTS, ["sliced"]))
def test_reshapes_copy_where_pytorch_does(through, layout):
    function = (lambda x: (x.reshape(-1).add_(1), x * 1)) if layout in SHARING else copies_or_views
    check(through, function, LAYOUTS[layout])


@pytest.mark.parametrize("layout", wide(LAYOUTS, ["overlapping"]))
def test_any_layout_can_be_read(through, layout):
    check(through, reads, LAYOUTS[layout])


def test_one_compiled_function_follows_each_calls_strides():
    compiled = torch.compile(contiguous, backend="opstream", dynamic=True)
    for columns in (slice(2), slice(None, None, 2), slice(1, 3)):
        for make in (lambda base: base[:, columns], lambda base: base.view(8, 2)[4:]):  # noqa: B023
            ours, theirs = base(), base()
            assert compiled(make(ours))[0].equal(contiguous(make(theirs))[0])
            assert ours.equal(theirs)
    torch.compiler.reset()


@pytest.mark.parametrize("layout", SHARING)
@pytest.mark.parametrize("through", ["from_torch"], indirect=True)
def test_a_write_to_an_input_that_overlaps_itself_is_refused(through, layout):
    whole = base()
    with pytest.raises(router.CaptureError, match=r"overlaps itself.*clone"):
        through(lambda x: (x[0].add_(1) + x,), LAYOUTS[layout](whole))
    assert whole.equal(base())


@pytest.mark.exhaustive
@pytest.mark.parametrize("through", ["from_torch"], indirect=True)
def test_inputs_may_interleave_but_not_overlap(through):
    def function(first, second):
        return (first.add_(1) + second,)

    check(through, function, lambda base: base[:, :2], lambda base: base[:, 2:])
    whole = base()
    with pytest.raises(router.CaptureError, match="another input"):
        through(function, whole[:, :2], whole[:, 1:3])


@pytest.mark.exhaustive
def test_as_strided_counts_from_the_start_of_the_memory(through):
    for rows in (slice(1, 3), slice(2, 4)):
        check(through, lambda x: (x.as_strided((2,), (1,), 9) * 1,), lambda base: base[rows])  # noqa: B023


def test_an_import_refuses_as_strided_beyond_its_argument(as_module):
    with pytest.raises(ir.UnsupportedOpError, match="outside its argument"):
        router.from_torch(as_module(lambda x: x.as_strided((3,), (1,)) * 1), base()[:, :2])


def test_writes_through_views(through):
    def function(x):
        tiled, strided, expanded, data = (x.clone() for _ in range(4))
        tiled.unfold(0, 2, 2)[1, :, 0].mul_(10)
        strided.as_strided((2, 2), (8, 3), 1).mul_(10)
        expanded.mul_(1e9).expand(1, 4, 4)[0, 2].fill_(1)
        data.data[1].add_(x.data[0])
        return tiled, strided, expanded, data

    check(through, function, LAYOUTS["dense"])


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.unfold(0, 1, 2),
        lambda x: x.unfold(0, 2, 1)[0],
        lambda x: x.as_strided((2, 2), (1, 1))[0],
        lambda x: x.expand(2, 3)[0],
    ],
)
def test_a_write_through_windows_with_gaps_or_overlaps_is_refused(view, as_module):
    def function(x):
        y = x.clone()
        view(y).mul_(10)
        return y

    with pytest.raises(ir.OpstreamError, match=r"writes through .*overlap"):
        router.from_torch(as_module(function), torch.tensor([1.0, 2, 3]))


def test_an_input_may_change_shape_in_place(through):
    def function(x):
        return x.squeeze_(1) * 2, x.unsqueeze_(0) * 2

    ours, theirs = base()[:, :1], base()[:, :1]
    torch.testing.assert_close(through(function, ours), function(theirs))
    assert ours.equal(theirs if through.writes_back else base()[:, :1])


@pytest.mark.parametrize(
    "layout",
    [lambda a: a[::-1, ::-2], lambda a: a[:, :2], lambda a: np.broadcast_to(a[0], (2, 4)), lambda a: a[0, 1, ...]],
)
def test_numpy_arrays_of_any_strides(layout, client, as_module):
    whole = base().numpy()
    array = layout(whole)
    (found,) = client.run(router.from_torch(as_module(contiguous), array), array)
    is_copied = array.ndim and min(array.strides) >= 0  # No tensor has negative strides, so those count as dense.
    np.testing.assert_array_equal(found.numpy(), 2 * array + (1 if is_copied else 2))
    np.testing.assert_array_equal(whole, base())


def test_a_tensor_overlaps_itself_if_two_of_its_elements_have_one_address():
    addresses = torch.arange(64)
    for shape, strides in itertools.product(*(itertools.product(range(end), repeat=3) for end in (4, 5))):
        view = addresses.as_strided(shape, strides)
        assert overlaps_itself(view) == (len(set(view.flatten().tolist())) < view.numel()), (shape, strides)
