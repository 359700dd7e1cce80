"""Models imported once with named sizes, saved and loaded, against ONNX Runtime at several sizes."""

import itertools
import random
import re

import numpy as np
import onnx
import onnxruntime
import pytest

import ir
import router
from ir import Dim
from router import CaptureError, Client
from tests.router.importers.onnx.nodes import assert_agrees, imported, normal, parsed, session_of
from tests.router.importers.onnx.test_edges import EDGES, model_of
from tests.router.importers.onnx.test_from_onnx import NODES, dense

MOST = 2**63 - 1
NUMBERS = {"zero": 0, "one": 1, "two": 2, "three": 3, "half": np.float32(0.5), "third": np.float32(3)}
VECTORS = {f"v{size}": [size] for size in range(5)} | {"back": [-1], "far": [MOST], "before": [-MOST]}


def on_matrix(body):
    """A model of `x`, in which `m` and `n` are its sizes as scalars, and `ms` and `ns` as vectors."""
    text = f"""(float[rows, columns] x) => (y) {{
        shape = Shape(x)  m = Gather(shape, zero)  n = Gather(shape, one)  ms = Unsqueeze(m, v0)  ns = Unsqueeze(n, v0)
        {body}
    }}"""
    return parsed(text, **NUMBERS, **VECTORS, table=normal(4))


@pytest.mark.parametrize(
    ("shapes", "x", "z"),
    [
        (None, ("batch", "length", 4), ("batch", 1)),
        ({"z": (2, 1)}, (2, "length", 4), (2, 1)),
        ({"length": 7}, ("batch", 7, 4), ("batch", 1)),
        ({"batch": "n"}, ("n", "length", 4), ("n", 1)),
        ({"batch": "length"}, ("length", "length", 4), ("length", 1)),
        ({"x": (Dim("n", 0, 9), 3, 4)}, (Dim("n", 0, 9), 3, 4), (Dim("n", 0, 9), 1)),
        ({"length": 2 * Dim("pairs")}, ("batch", 2 * Dim("pairs"), 4), ("batch", 1)),
    ],
)
def test_sizes_that_are_not_fixed_stay_named(shapes, x, z):
    assert [one.shape for one in imported(dense(), shapes).inputs.values()] == [ir.Spec(x).shape, ir.Spec(z).shape]


def test_each_open_size_gets_an_identifier_of_its_own():
    model = parsed("(float[a, b, ?, c, x_2, past_1] x) => (y) { y = Relu(x) }")
    for axis, text in ((0, "past + 1"), (1, "past - 1"), (3, "2nd")):
        model.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = text
    assert list(imported(model).dims) == ["past_1_2", "past_1_3", "x_2_2", "size_2nd", "x_2", "past_1"]
    assert imported(model, {"past + 1": 3, "size_2nd": 4}).inputs["x"].shape[::3] == (3, 4)


def test_a_bound_graph_is_the_one_imported_at_that_size():
    assert imported(dense()).with_sizes(batch=2, length=5) == imported(dense(), {"x": (2, 5, 4)})


IDIOMS = {
    "expand": """
        wanted = Concat<axis = 0>(ms, back, ns)  rank = Shape(wanted)
        ones = ConstantOfShape<value = int64[1] {1}>(rank)  minus = Neg(ones)
        kept = Equal(wanted, minus)  sizes = Where(kept, ones, wanted)  y = Expand(x, sizes)""",
    "range": "steps = Range(m, n, two)  y = Cast<to = 1>(steps)",
    "range backwards": "step = Neg(two)  y = Range(n, m, step)",
    "mean by hand": "total = ReduceSum(x)  size = Size(x)  count = Cast<to = 1>(size)  y = Div(total, count)",
    "scale": "wide = Cast<to = 1>(n)  root = Sqrt(wide)  y = Mul(x, root)",
    "the shape itself": "y = Cast<to = 6>(shape)",
    "a flag": "y = Less(m, n)",
    "clamped slice": "y = Slice(table, v1, ns)",
    "slice from either end": "start = Sub(ms, v3)  y = Slice(x, start, far, v1)",
    "the last rows": "start = Neg(ns)  y = Slice(x, start, far)",
    "slice backwards": "start = Sub(v2, ms)  y = Slice(x, start, before, v1, back)",
    "the last column": "last = Sub(n, one)  y = Gather<axis = 1>(x, last)",
    "flattened": "size = ReduceProd(shape)  y = Reshape(x, size)",
    "kept and open": "sizes = Concat<axis = 0>(v0, v1, back)  y = Reshape(x, sizes)",
    "tile": "times = Concat<axis = 0>(ns, v2)  y = Tile(x, times)",
    "pad or crop": "more = Sub(v3, ns)  pads = Concat<axis = 0>(v0, v0, v1, more)  y = Pad(x, pads)",
    "split": "first = Div(ns, v2)  rest = Sub(ns, first)  parts = Concat<axis = 0>(first, rest)"
    "  a, y = Split<axis = 1>(x, parts)",
    "top k": "k = Min(ns, v3)  y, where = TopK(x, k)",
    "causal mask": "ones = ConstantOfShape<value = float[1] {1}>(shape)  k = Sub(n, m)  y = Trilu<upper = 0>(ones, k)",
    "ceil of a third": "wide = Cast<to = 1>(shape)  part = Div(wide, third)  up = Ceil(part)"
    "  sizes = Cast<to = 7>(up)  y = ConstantOfShape(sizes)",
    "resize to a shape": 'sizes = Concat<axis = 0>(ns, ms)  y = Resize<mode = "linear">(x, "", "", sizes)',
    "a branch that the range decides": """empty = Less(m, one)
        y = If<then_branch = t () => (u) { u = Abs(x) }, else_branch = e () => (v) { v = Neg(x) }>(empty)""",
}


@pytest.mark.parametrize("name", IDIOMS)
def test_arithmetic_on_a_shape(name):
    model = on_matrix(IDIOMS[name])
    graph, session = imported(model), session_of(model)
    for shape in itertools.product((1, 2, 7), (1, 3, 8)):
        assert_agrees(graph, session, x=normal(*shape))


STEPS = [
    *[f"$ = {name}(A, B)" for name in ("Add", "Sub", "Mul", "Min", "Max")],
    *[f"$ = {name}(A, {number})" for name in ("Div", "Mod", "Mod<fmod = 1>") for number in ("two", "three", "n")],
    *[f"$c = {name}(A, B)  $ = Where($c, B, m)" for name in ("Less", "Equal", "GreaterOrEqual")],
    *[
        f"$a = Cast<to = 1>(A)  $b = {step}  $c = {rounding}($b)  $ = Cast<to = 7>($c)"
        for step in ("Mul($a, half)", "Div($a, third)", "Sub($a, half)")
        for rounding in ("Floor", "Ceil", "Identity")
    ],
    "$ = Neg(A)",
    "$ = Sub(three, A)",
    "$n = Neg(two)  $ = Div(A, $n)",
]


@pytest.mark.parametrize("seed", range(40))
def test_random_arithmetic_on_sizes(seed):
    """The result is also used as a size, so it must have been followed as an expression."""
    rng, lines, names = random.Random(seed), ["s0 = Sub(m, n)"], ["three", "m", "n", "s0"]
    for step in range(1, 4):
        line = re.sub(r"\bA\b", names[-1], rng.choice(STEPS).replace("$", f"s{step}"))
        lines.append(re.sub(r"\bB\b", rng.choice(names), line))
        names.append(f"s{step}")
    model = on_matrix("  ".join([*lines, "end = Add(s3, three)  y = Range(s3, end, one)"]))
    graph, session = imported(model), session_of(model)
    assert [op.name for op in graph.ops] in (["arange"], [])
    for shape in itertools.product((1, 2, 7, 12), (1, 3, 8)):
        assert_agrees(graph, session, x=np.zeros(shape, np.float32))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Squeeze(x)", "Squeeze: what it does depends on the size 'rows'"),
        (
            "few = Less(n, three)  y = If<then_branch = t () => (u) { u = Abs(x) },"
            " else_branch = e () => (v) { v = Neg(x) }>(few)",
            "If: its condition depends on the size 'columns'",
        ),
        (
            "y = Loop<body = b (int64 i, bool c, float[] a) => (bool d, float[] e) { d = Identity(c)  e = Neg(a) }>"
            '(m, "", x)',
            "Loop: its trip count depends on the size 'rows'",
        ),
        (
            "wide = Cast<to = 1>(ms)  root = Sqrt(wide)  side = Cast<to = 7>(root)  y = ConstantOfShape(side)",
            "ConstantOfShape: its shape depends on the size 'rows'",
        ),
        (  # In f32, a third times three is not always one.
            "wide = Cast<to = 1>(ms)  part = Div(wide, third)  whole = Mul(part, third)  side = Cast<to = 7>(whole)"
            "  y = ConstantOfShape(side)",
            "ConstantOfShape: its shape depends on the size 'rows'",
        ),
    ],
)
def test_what_needs_a_number_is_refused_until_it_has_one(body, message):
    model = on_matrix(body)
    with pytest.raises(ir.UnsupportedOpError, match=f"{message}; fix or narrow that with shapes=.*, at the node that"):
        router.from_onnx(model)
    assert_agrees(imported(model, {"x": (4, 2)}), session_of(model), x=normal(4, 2))


@pytest.mark.parametrize(
    ("body", "fits", "unfit"),
    [
        ("y = Squeeze(x, v0)", (1, 3), (2, 3)),
        ("sizes = Concat<axis = 0>(ns, v1)  y = Expand(x, sizes)", (3, 3), (4, 2)),
        ("y = Expand(table, ms)", (4, 1), (2, 1)),
        ("less = Sub(ms, v2)  sizes = Concat<axis = 0>(less, back)  y = Reshape(x, sizes)", (4, 3), (2, 3)),
        ("less = Sub(ms, v2)  y = Reshape<allowzero = 1>(table, less)", (6, 1), (1, 1)),
        ("short = Cast<to = 10>(ms)  size = Cast<to = 7>(short)  y = ConstantOfShape(size)", (2047, 1), (2049, 1)),
    ],
)
def test_a_size_at_which_a_node_would_mean_another_thing_is_refused(body, fits, unfit):
    graph = imported(model := on_matrix(body))
    assert_agrees(graph, session_of(model), x=normal(*fits))
    with pytest.raises(CaptureError, match=f"rows={unfit[0]}"):
        Client().run(graph, normal(*unfit))


@pytest.mark.recent_reference
def test_a_range_that_starts_at_zero():
    model = on_matrix("top = ReduceMax(x, v0)  size = Mul(ms, ns)  y = Reshape(x, size)")
    model.graph.output.add(name="top")
    graph, session = imported(model, {"rows": Dim("rows", 0)}), session_of(model)
    for rows in (0, 3):
        assert_agrees(graph, session, x=normal(rows, 2))


def test_sizes_are_narrowed_to_where_windows_fit_if_that_is_needed():
    text = "(float[2, 2, length] x) => (y) { a = Conv<strides = [2]>(x, w)  b = Pad(a, p)  y = Squeeze(b) }"
    model = parsed(text, w=normal(2, 2, 5), p=[0, 0, 1, 0, 0, 0])
    graph = imported(model)
    assert graph.dims == {"length": Dim("length", 5)}
    assert_agrees(graph, session_of(model), x=normal(2, 2, 5))


ONE_NODE = {
    **{f"{row[1]}-{row[0]}-{place}": (model_of(*row), row[2]) for place, row in enumerate(EDGES) if row[2].ndim},
    **{
        node: (parsed(f"(float{list(shape)} x) => (y) {{ y = {node} }}", opset, **weights), normal(*shape))
        for opset, node, shape, weights in NODES
    },
}


@pytest.mark.recent_reference
@pytest.mark.parametrize("name", ONE_NODE)
def test_a_node_with_a_named_axis_is_right_or_refused(name):
    """At another size, the reference is the model imported at that size, which other tests hold to ONNX Runtime."""
    given, x = ONE_NODE[name]
    for axis, size in enumerate(x.shape):
        model = onnx.ModelProto()
        model.CopyFrom(given)
        model.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = "n"
        try:
            graph = imported(model, {"n": Dim("n", 0)})
        except ir.UnsupportedOpError as error:
            if "depends on the size 'n'" not in str(error):
                raise
            continue
        for other in {size, 0, 1, 2 * size + 1}:
            resized = np.resize(x, (*x.shape[:axis], other, *x.shape[axis + 1 :]))
            try:
                found = Client().run(graph, resized).numpy()
            except ir.OpstreamError:
                assert other != size or not size
                continue
            if resized.size or other == size:
                expected = Client().run(router.from_onnx(model, {"n": other}), resized).numpy()
                np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6, strict=True)


@pytest.mark.models
def test_minilm_from_one_file(tmp_path):
    from huggingface_hub import hf_hub_download

    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    router.from_onnx(path).save(tmp_path / "minilm.ops")
    graph, session = ir.load(tmp_path / "minilm.ops"), onnxruntime.InferenceSession(path)
    assert list(graph.dims) == ["batch_size", "sequence_length"]
    with Client() as client:
        for lengths in ([1], [12], [37, 9, 2]):
            mask = (np.arange(lengths[0]) < np.array(lengths)[:, None]).astype(np.int64)
            tokens = np.random.default_rng(0).integers(1000, 30000, mask.shape) * mask
            inputs = {"input_ids": tokens, "attention_mask": mask, "token_type_ids": np.zeros_like(mask)}
            np.testing.assert_allclose(client.run(graph, **inputs).numpy(), session.run(None, inputs)[0], atol=1e-3)
        with pytest.raises(CaptureError, match=r"sequence_length=513 .* add at embeddings/Add_1"):
            client.run(graph, **dict.fromkeys(graph.inputs, np.ones((1, 513), np.int64)))
