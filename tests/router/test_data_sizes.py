"""Results whose size depends on data: live, captured, saved, inlined, differentiated, exported and in the tools."""

import numpy as np
import pytest
import torch

import ir
import router
import runners
from ir.stages import stages_of
from router import CaptureError, Client, ops
from tests.detectors import plain_nms, random_boxes

N = ir.Dim("n", 0)
VECTOR = ir.Spec((N,))


def rounded(shape, seed=0):
    return np.random.default_rng(seed).integers(-2, 3, shape).astype(np.float32)


def torch_unique(x, **options):
    return [one.numpy() for one in torch.unique(torch.from_numpy(x), True, True, True, **options)]


CALLS = {
    "nonzero": (ops.nonzero, np.argwhere),
    "masked_select": (lambda x: ops.masked_select(x, x[:, :1] > 0), lambda x: x[(x[:, :1] > 0).repeat(3, 1)]),
    "a mask of all axes": (lambda x: x[x > 0],) * 2,
    "a mask of rows": (lambda x: x[x.sum(1) > 0, 1:],) * 2,
    "a mask of columns": (lambda x: x[..., x.sum(0) > 0, None],) * 2,
    "a constant mask": (lambda x: x[:, [True, False, True]],) * 2,
    "two masks of one count": (lambda x: x[x > 0] * (x + 1)[x > 0],) * 2,
    "a mask of a selection": (lambda x: (y := x[x != 0])[y < 2],) * 2,
    "unique": (lambda x: ops.unique(x, True, True), torch_unique),
    "unique rows": (lambda x: ops.unique(x, True, True, dim=0), lambda x: np.unique(x, False, True, True, 0)),
    "arange": (lambda x: ops.arange(x.sum().cast("i32")), lambda x: np.arange(int(x.sum()))),
    "arange down": (lambda x: ops.arange(x.sum().cast("i64"), -7, -3), lambda x: np.arange(int(x.sum()), -7, -3)),
    "arange of floats": (lambda x: ops.arange(-3, x.sum(), 0.75), lambda x: np.arange(-3, x.sum(), 0.75, np.float32)),
    "as_size": (
        lambda x: x.client.ones((ops.as_size((x > 0).sum()), 2)),
        lambda x: np.ones(((x > 0).sum(), 2), np.float32),
    ),
}


def assert_same(found, expected):
    pairs = zip(found, expected, strict=True) if isinstance(expected, tuple | list) else [(found, expected)]
    for one, wanted in pairs:
        wanted = wanted.reshape(-1) if one.ndim == 1 else wanted  # NumPy 2.0 gives an inverse more axes.
        np.testing.assert_array_equal(np.asarray(one), wanted, strict=True)


@pytest.mark.parametrize("runner", ["numpy", "numba", "torch", "onnxruntime"])
@pytest.mark.parametrize("name", CALLS)
def test_live_and_from_a_saved_graph(name, runner):
    call, reference = CALLS[name]
    graph = ir.loads(ir.dumps(router.capture(call, ir.Spec((N, 3)))))
    with Client(runner, strict=runner != "onnxruntime") as client:  # That one leaves empty tensors to NumPy.
        for x in (rounded((5, 3)), rounded((5, 3), 1), rounded((40, 3)), rounded((0, 3)), np.zeros((2, 3), np.float32)):
            assert_same(call(client.tensor(x)), reference(x))
            assert_same(client.run(graph, x), reference(x))


@pytest.mark.parametrize("name", CALLS)
def test_exported_to_onnx(name):
    import onnxruntime

    call, reference = CALLS[name]
    model = router.to_onnx(router.capture(call, ir.Spec((N, 3))))
    session = onnxruntime.InferenceSession(model.SerializeToString())
    for x in (rounded((5, 3)), rounded((40, 3)), np.zeros((2, 3), np.float32)):
        found = session.run(None, {"x": x})
        assert_same(found if len(found) > 1 else found[0], reference(x))


@pytest.mark.parametrize("runner", ["numpy", "numba", "torch", "onnxruntime"])
def test_nms(runner):
    graph = ir.loads(ir.dumps(router.capture(lambda b, s: ops.nms(b, s, 0.3), ir.Spec((N, 4)), VECTOR)))
    with Client(runner) as client:
        for count in (0, 1, 200):
            boxes, scores = random_boxes(count), rounded(count)
            expected = plain_nms(torch.from_numpy(boxes), torch.from_numpy(scores), 0.3).numpy()
            assert_same(client.run(graph, boxes, scores), expected)
            assert_same(ops.nms(client.tensor(boxes), scores, 0.3), expected)
        assert 1 < len(expected) < 150


@pytest.mark.parametrize("runner", ["numpy", "onnxruntime"])
def test_an_f32_overlap_is_compared_with_the_threshold_as_it_was_given(runner):
    boxes = np.array([[0, 0, 10, 1], [0, 0, 1, 1]], np.float32)  # In f32, 1 / 10 is just above 0.1.
    with Client(runner, strict=True) as client:
        assert ops.nms(client.tensor(boxes), [2.0, 1.0], 0.1).tolist() == [0]
        assert ops.nms(client.tensor(boxes), [2.0, 1.0], float(np.float32(0.1))).tolist() == [0, 1]


def test_on_a_server(server):
    graph = router.capture(lambda x: ops.unique(x[x > -2]), VECTOR)
    with Client(server.address, strict=True) as client:
        for x in (rounded(9), rounded(2)):
            assert_same(client.run(graph, x), np.unique(x[x > -2]))


def test_the_size_is_a_bounded_dim_and_a_mask_has_one():
    def select(x):
        mask = x > 0
        return x[mask] + (2 * x)[mask], ops.as_size(x.cast("i64")[0, 0], "first", max=7) * x

    graph = router.capture(select, ir.Spec((4, 3)))
    assert graph.dims == {}
    assert graph.data_dims == {"count": ir.Dim("count", 0, 12), "first": ir.Dim("first", 0, 7)}
    assert graph.outputs["output.0"].shape == (ir.Dim("count", 0, 12),)
    assert len(stages_of(graph)) == 2  # Neither size needs the other.


def test_python_cannot_branch_on_it():
    with pytest.raises(CaptureError, match=r"depends on the named size count \(0 to 4\)"):
        router.capture(lambda x: x * len(x[x > 0]), ir.Spec((4,)))


@pytest.mark.parametrize("value", [-1, 8])
def test_a_value_out_of_range_is_an_error(client, value):
    def fill(n):
        return n.client.zeros(ops.as_size(n, "rows", max=7))

    graph = router.capture(fill, ir.Spec((), "i64"))
    for call in (lambda: fill(client.tensor(value)), lambda: client.run(graph, value)):
        with pytest.raises(runners.ExecutionError, match=rf"gives {value}, which the size rows \(0 to 7\) cannot be"):
            call()
    assert client.run(graph, 7).shape == (7,)


@pytest.mark.parametrize("end", [np.inf, -np.inf, np.nan])
def test_a_range_has_finite_bounds(client, end):
    with pytest.raises(runners.ExecutionError, match="the size steps"):
        ops.arange(client.tensor(end))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ops.masked_select(x, x), r"masked_select: mask f32\[4\] must be of dtype bool"),
        (lambda x: ops.masked_select(x, np.ones(3, bool)), "masked_select: the shapes of x .4. and mask .3."),
        (lambda x: x[np.ones(3, bool)], r"a mask of shape \[3\] does not fit f32\[4\]"),
        (lambda x: ops.unique(x, dim=1), "unique: dim 1"),
        (lambda x: ops.nms(x, x, 0.5), r"nms: boxes and scores must have the shapes"),
        (lambda x: ops.nms(x[None].cast("i64"), x[:1], 0.5), r"nms: boxes i64\[1,4\] must be"),
        (ops.arange, r"arange: a bound must be one number, not a tensor f32\[4\]"),
        (lambda x: ops.arange(3), "arange: at least one argument must be a Tensor"),
        (lambda x: ops.arange(0, x[0], 0), "step must not be 0"),
        (lambda x: ops.as_size(x[0]), "as_size: x f32.. must be an integer tensor"),
    ],
)
def test_mistakes(client, call, message):
    with pytest.raises(ir.InvalidOpError, match=message):
        call(client.ones(4))


def test_an_op_that_cannot_take_the_size_is_named(client):
    graph = router.capture(lambda x: x[x > 0].reshape(2, -1), VECTOR)
    with pytest.raises(CaptureError, match=rf"count=3 does not suit op #{len(graph.ops) - 1}, reshape"):
        client.run(graph, np.ones(3, np.float32))


def test_a_condition_on_it_is_saved_and_checked_and_any_prefix_of_the_file_opens(client):
    graph = router.capture(lambda x: x[x > 0][2], VECTOR)
    data = ir.dumps(graph)
    assert ir.loads(data).conditions == graph.conditions != ()
    assert client.run(graph, np.arange(5, dtype=np.float32)).item() == 3
    with pytest.raises(CaptureError, match="count=2 does not suit"):
        client.run(graph, np.arange(3, dtype=np.float32))
    ir.verify(ir.loads(data[:-9], recover=True))


def test_a_size_cannot_be_used_before_it_is_read():
    graph = router.capture(lambda n: n.client.zeros(ops.as_size(n)), ir.Spec((), "i64"))
    with pytest.raises(CaptureError, match="the named size size has no value here"):
        ir.verify(ir.Graph(graph.ops[::-1], graph.inputs, graph.outputs))


def test_a_number_in_its_place_is_checked(client):
    graph = router.capture(ops.arange, ir.Spec((), "i64")).with_sizes(steps=3)
    assert client.run(graph, 3).tolist() == [0, 1, 2]
    with pytest.raises(runners.ExecutionError, match="the data gives a size of 4, but the op is for a size of 3"):
        client.run(graph, 4)


def test_the_memory_limit_holds_at_each_size_and_counts_earlier_stages(client):
    def grow(n):
        first = n.client.ones(ops.as_size(n))
        second = n.client.ones(ops.as_size(first.sum().cast("i64")))
        return first, second.sum()

    def needs(count):
        graph = ir.loads(ir.dumps(router.capture(grow, ir.Spec((), "i64"))), max_memory=1 << 20)
        return client.run(graph, count)[1].item()

    assert needs(1000) == 1000
    with pytest.raises(runners.ExecutionError, match="past the limit of 1"):
        needs(1 << 40)


def test_results_that_wait_for_a_later_stage_count_towards_the_limit(client):
    def hoard(n):
        kept = []
        for _ in range(8):
            kept.append(n.client.ones(ops.as_size(n)))
            n = kept[-1].max().cast("i64") * n
        return sum(one[:1].sum() for one in kept)

    data = ir.dumps(router.capture(hoard, ir.Spec((), "i64")))
    assert client.run(ir.loads(data, max_memory=12 << 20), 1 << 18).item() == 8
    with pytest.raises(runners.ExecutionError, match="past the limit"):
        client.run(ir.loads(data, max_memory=6 << 20), 1 << 18)


def test_stages_share_weights_and_leave_nothing_behind(client):
    weight = rounded((256, 256))

    def model(x):
        rows = x[(x @ weight.T).sum(1) > 0]
        return rows @ ops.transpose(x.client.tensor(weight), 0, 1)

    graph = router.capture(model, ir.Spec((N, 256)))
    for seed in range(3):
        x = rounded((6, 256), seed)
        assert_same(client.run(graph, x), x[(x @ weight.T).sum(1) > 0] @ weight.T)
    assert client.stats().live_tensors == 0
    del graph
    client.sync()
    client.sync()
    assert client.stats().stored_bytes == 0


def test_inside_jit_and_other_graphs(client):
    inner = router.capture(lambda x: x[x > 0], VECTOR)
    outer = router.jit(lambda x: ops.concat([client.run(inner, x), client.run(inner, -x), x[x == 0]]))
    for x in (rounded(9), rounded(9, 1)):
        assert_same(outer(client.tensor(x)), np.concatenate([x[x > 0], -x[x < 0], x[x == 0]]))


@pytest.mark.parametrize("wrap", [lambda function: function, router.jit])
def test_gradient(client, wrap):
    gradient = wrap(router.grad(lambda x: (x[x > 0] ** 2).mean()))
    for x in (rounded(9), rounded(9, 1)):
        np.testing.assert_allclose(gradient(client.tensor(x)), 2 * x * (x > 0) / (x > 0).sum(), 1e-6)


def test_a_live_recording_replays(client, tmp_path):
    x = rounded(9)
    with client.record(tmp_path / "run.ops"):
        ops.unique(client.tensor(x)).numpy()
    assert router.check(ir.load(tmp_path / "run.ops")) == {}


@pytest.mark.parametrize("inputs", [None, {"x": np.array([1, -1, 2, 3], np.float32)}])
def test_the_tools_measure_it(client, inputs):
    graph = ir.loads(ir.dumps(router.capture(lambda x: x[x > 0].exp(), ir.Spec((4,)))))
    assert router.compare(graph, inputs, ("numpy", "torch"), seed=3).ok
    assert router.compare_streams(graph, graph, inputs).ok
    assert router.first_non_finite(graph, inputs) is None
    assert len(router.profile(graph, inputs, repeats=1).ops) == len(graph.ops)
    assert router.check(router.extract(graph, inputs, ops=[len(graph.ops) - 1])) == {}
    assert "count (0 to 4)" in graph._repr_html_()
    if inputs:
        (value,) = router.values(graph, inputs, ops=[len(graph.ops) - 1]).values()
        np.testing.assert_allclose(value, np.exp([1, 2, 3]), 1e-6)
    with pytest.raises(CaptureError, match=r"with_sizes\(count=4\)"):
        client.explain(graph)


def test_a_page_shows_either_side_of_a_comparison():
    a, b = (router.capture(lambda x, more=more: more(x[x > 0]), VECTOR) for more in (ops.exp, lambda x: 2 * x + 1))
    report = router.compare_streams(a, b, {"x": rounded(9)})
    assert "of the second stream" in router.view(a, comparison=report)
    assert "of the first stream" in router.view(b, comparison=report)


def test_random_indices_suit_axes_whose_sizes_depend_on_data():
    def pick(x, indices):
        return ops.gather_nd(x[x[:, 0] > -9], indices)

    graph = router.capture(pick, ir.Spec((4, 3)), ir.Spec((5, 2), "i64"))
    assert router.compare(graph, None, ("numpy", "torch")).ok
