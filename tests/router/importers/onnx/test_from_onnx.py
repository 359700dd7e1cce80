"""Models written in ONNX's text form, against ONNX Runtime; and what is wrong with them, against the message."""

import numpy as np
import onnx
import onnxruntime
import pytest

import ir
import router
from router import Client, ops
from tests.router.importers.onnx.nodes import normal, parsed


def assert_agrees(model, tolerance=1e-5, **inputs):
    """After a save and a load. Gives the graph."""
    graph = ir.loads(ir.dumps(router.from_onnx(model, {name: array.shape for name, array in inputs.items()})))
    result = Client().run(graph, **inputs)
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    wanted = onnxruntime.InferenceSession(source, providers=["CPUExecutionProvider"]).run(None, inputs)
    for actual, expected in zip(result.values() if isinstance(result, dict) else [result], wanted, strict=True):
        assert (actual.shape, actual.dtype.numpy) == (expected.shape, expected.dtype)
        assert abs(actual.numpy() - expected).max() <= tolerance * abs(expected).max()
    return graph


def dense():
    text = """(float[batch, length, 4] x, float[batch, 1] z) => (float[] y) {
        ["/fc/MatMul"] product = MatMul(x, weight)
        ["/fc/Add"] hidden = Add(bias, product)
        rows = Shape<end = 1>(x)
        rest = Constant<value_ints = [-1]>()
        shape = Concat<axis = 0>(rows, rest)
        flat = Reshape(hidden, shape)
        y = Mul(flat, z)
    }"""
    return parsed(text, weight=normal(4, 3), bias=normal(3))


def test_shape_arithmetic_is_folded_and_names_are_kept():
    graph = assert_agrees(dense(), x=normal(2, 5, 4), z=normal(2, 1))
    assert [op.name for op in graph.ops] == ["linear", "reshape", "mul"]
    assert (list(graph.inputs), list(graph.constants), list(graph.outputs)) == (["x", "z"], ["weight", "bias"], ["y"])
    assert graph.ops[0].origin.scope == "fc/MatMul"


def test_a_product_that_is_read_twice_keeps_its_bias_apart():
    text = "(float[2, 4] x) => (float[] p, float[] y) { p = Gemm<transB = 1>(x, w) y = Add(p, b) }"
    graph = assert_agrees(parsed(text, w=normal(3, 4), b=normal(3)), x=normal(2, 4))
    assert [op.name for op in graph.ops] == ["permute", "linear", "add"]
    assert list(graph.constants) == ["w", "b"]


def test_a_named_weight_is_as_the_model_has_it():
    weight = normal(4, 4)
    text = "(float[2, 4] x) => (float[] y) { y = Gemm<transB = 1>(x, w, b) }"
    graph = assert_agrees(parsed(text, w=weight, b=normal(4)), x=normal(2, 4))
    assert [op.name for op in graph.ops] == ["permute", "linear"]
    np.testing.assert_array_equal(graph.constants["w"], weight)


@pytest.mark.parametrize(
    ("maximum", "term", "whole"),
    [
        ("ReduceMax<axes = [1]>(x)", "shifted", True),
        ("ReduceMax<axes = [0]>(x)", "shifted", False),
        ("ReduceMax<axes = [1], keepdims = 0>(x)", "shifted", False),
        ("ReduceMax<axes = [1]>(x)", "x", False),
    ],
)
def test_a_log_softmax_that_is_spelled_out_becomes_one_op(maximum, term, whole):
    text = f"""(float[3, 3] x) => (float[] y) {{
        top = {maximum}  shifted = Sub(x, top)  terms = Exp({term})
        total = ReduceSum<axes = [1]>(terms)  log = Log(total)  y = Sub(shifted, log)
    }}"""
    graph = assert_agrees(parsed(text, opset=12), x=normal(3, 3))
    assert ([op.name for op in graph.ops] == ["log_softmax"]) is whole


def test_a_large_constant_is_not_written_out():
    text = "(float[1] x) => (float[] y) { ones = Expand(one, shape) y = Add(x, ones) }"
    graph = assert_agrees(parsed(text, one=normal(1), shape=[1000, 1000]), x=normal(1))
    assert len(ir.dumps(graph)) < 10_000


@pytest.mark.parametrize("shapes", [{"x": (2, 5, 4)}, {"batch": 2, "length": 5}, {"z": [2, 1], "length": (5,)}])
def test_sizes_are_bound_by_input_or_by_symbol(shapes):
    graph = router.from_onnx(dense(), shapes)
    assert [tensor.shape for tensor in graph.inputs.values()] == [(2, 5, 4), (2, 1)]


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"x": ("n", 5, 4), "z": (3, 1)}, "'batch' is n already"),
        ({"x": (2, 5, "width")}, "does not fit the input x"),
        ({"batch": "no name"}, "'batch': .*like a variable's"),
        ({"x": (2, 5, 4), "z": (3, 1)}, "'batch' is 2 already"),
        ({"x": (2, 5, 3)}, "does not fit the input x"),
        ({"x": (2, 5)}, "does not fit the input x"),
        ({"w": (2,)}, r"'w' names no input.* takes x\[batch,length,4\], z\[batch,1\]"),
        ({"batch": (2, 3)}, "takes one number"),
        ({"x": (-1, 5, 4)}, "'x': .*negative"),
        ([(2, 5, 4)], "must be a dict"),
    ],
)
def test_bad_sizes_are_named(shapes, message):
    with pytest.raises(ir.InvalidOpError, match=message):
        router.from_onnx(dense(), shapes)


def test_an_input_without_a_rank_needs_a_shape():
    with pytest.raises(ir.InvalidOpError, match="how many axes these inputs have: 'x'"):
        router.from_onnx(parsed("(float[] x) => (float[] y) { y = Relu(x) }"))


def test_all_unknown_ops_are_listed_with_their_places():
    text = """(float[2, 2] x, int64[2] s, bool c) => (float[] y) {
        [first] a = my.Odd(x)
        [second] b = my.Odd(a)
        [shaped] r = Reshape(x, s)
        y = If<then_branch = t () => (float[] u) { [inner] u = StringNormalizer(b) },
               else_branch = e () => (float[] v) { v = Neg(r) }>(c)
    }"""
    with pytest.raises(ir.UnsupportedOpError) as caught:
        router.from_onnx(parsed(text))
    assert str(caught.value).splitlines()[1:] == [
        "  my.Odd: an unknown op, at first, second",
        "  Reshape: its shape must be constant, but the model's inputs decide it, at shaped",
        "  StringNormalizer: an unknown op, at inner",
        "  If: its condition must be constant, but the model's inputs decide it, at the node that makes 'y'",
    ]


def blockers(body, declared=""):
    with pytest.raises(ir.UnsupportedOpError) as caught:
        router.from_onnx(parsed(f"(float[n, 2] x, int64[2] s) => (float[] y) {declared} {{ {body} }}", k=[2, 2]))
    return [line.strip().rpartition(", at ")[0] for line in str(caught.value).splitlines()[1:]]


ODD = "my.Odd: an unknown op"
SHAPE = "Reshape: its shape must be constant, but the model's inputs decide it"


@pytest.mark.parametrize(
    ("body", "declared", "wanted"),
    [
        ("a = my.Odd(x) b = Relu(a) y = Reshape(b, s)", "<float[n, 2] a>", [ODD, SHAPE]),
        ("a = my.Odd(x) y = Reshape(x, a)", "<int64[2] a>", [ODD, SHAPE]),
        ("a = Reshape(x, s) b = Add(a, x) y = Reshape(b, s)", "<float[?, ?] a>", [SHAPE]),
        ("a = my.Odd(x) b = Relu(a) y = Cast<to = 8>(b)", "", [ODD, "Cast: there is no dtype for string"]),
        ("a = my.Odd(x) y = Neg<fast = 1>(a)", "", [ODD, "Neg: the attribute fast is not supported"]),
        (
            "a = Cast<to = 8>(x) b = StringNormalizer(a) y = my.Odd(b)",
            "",
            ["Cast: there is no dtype for string", "StringNormalizer: an unknown op", ODD],
        ),
    ],
)
def test_blockers_behind_the_first_are_listed(body, declared, wanted):
    assert blockers(body, declared) == wanted


def test_the_shape_that_onnx_infers_leads_past_a_refused_node():
    found = blockers("axis = ReduceMax<keepdims = 0>(s) a = CumSum(x, axis) y = Reshape(a, s)")
    assert found == ["CumSum: its axis must be constant, but the model's inputs decide it", SHAPE]


@pytest.mark.parametrize(
    ("body", "declared"),
    [
        ("a = my.Odd(k) y = Reshape(x, a)", "<int64[2] a>"),  # It would be a constant.
        ("a = my.Odd(x) b = Relu(a) y = Squeeze(b)", "<float[?, 2] a>"),  # The size might be a number.
        ("a = my.Odd(x) b = Relu(a) y = Add(b, x)", "<float[n, 3] a>"),  # Files declare wrong shapes.
    ],
)
def test_what_may_not_be_a_blocker_is_not_listed(body, declared):
    assert blockers(body, declared) == [ODD]


@pytest.mark.parametrize(
    ("body", "opset", "error", "message"),
    [
        ("y = Relu(x)", 5, ir.UnsupportedOpError, "opset 5 is older"),
        ("y = Relu(x)", 999, ir.UnsupportedOpError, "opset 999 is newer"),
        ("y = Relu<slope = 2>(x)", 20, ir.InvalidOpError, "Relu: Unrecognized attribute: slope"),
        ("y = Add(x)", 20, ir.InvalidOpError, "Add: "),
        ("[product] y = MatMul(x, x)", 20, ir.InvalidOpError, r"MatMul: .*f32\[2,3\].*, at product"),
        ("y = Relu(nothing)", 20, ir.FormatError, "'nothing' is used before anything makes it"),
        ('y = my.F(x) } <domain: "my"> F (a) => (b) { b = my.F(a)', 20, ir.FormatError, "call themselves"),
    ],
)
def test_bad_models_are_refused(body, opset, error, message):
    with pytest.raises(error, match=message):
        router.from_onnx(parsed(f"(float[2, 3] x) => (float[] y) {{ {body} }}", opset))


def test_local_functions_and_a_branch_on_a_shape():
    text = """(float[n, 3] x) => (float[] y) {
        size = Size(x)
        small = Less(size, limit)
        y = If<then_branch = t () => (float[] u) { [block] u = my.Leak<slope = 0.5>(x) },
               else_branch = e () => (float[] v) { v = Neg(x) }>(small)
    }
    <domain: "my", opset_import: ["": 20]>
    Leak <slope> (a) => (b) { [act] b = LeakyRelu<alpha: float = @slope>(a) }"""
    model = parsed(text, limit=10)
    assert [(op.name, op.origin.scope) for op in assert_agrees(model, x=normal(2, 3)).ops] == [
        ("leaky_relu", "block/act")
    ]
    assert [op.name for op in assert_agrees(model, x=normal(4, 3)).ops] == ["neg"]


def test_an_index_out_of_range_does_not_land_in_another_row():
    graph = router.from_onnx(parsed("(float[2, 3] x, int64[1, 2] i) => (float[] y) { y = GatherND(x, i) }"))
    assert Client().run(graph, normal(2, 3), [[-2, -1]]).item() == normal(2, 3)[0, 2]
    with pytest.raises(ir.OpstreamError, match="out of range"):
        Client().run(graph, normal(2, 3), [[0, 3]]).numpy()


RECURRENT = 'hidden_size = 3, direction = "bidirectional"'
LENGTHS = np.array([5, 2], np.int32)


def recurrent(gates):
    return {"w": normal(2, 3 * gates, 4), "r": normal(2, 3 * gates, 3), "b": normal(2, 6 * gates), "n": LENGTHS}


# What the node tests leave out: old opsets, and options together.
NODES = [
    (11, "Softmax<axis = 1>(x)", (2, 3, 4), {}),
    (11, "Unsqueeze<axes = [-1, 0]>(x)", (2, 3), {}),
    (11, "ReduceSum<axes = [0, -1], keepdims = 0>(x)", (2, 3, 4), {}),
    (11, "Slice(x, s, e, a, t)", (5, 4), {"s": [-9, 3], "e": [-99, 0], "a": [0, -1], "t": [-1, -2]}),
    (20, 'Conv<auto_pad = "SAME_LOWER", strides = [2, 3], group = 2>(x, w)', (1, 4, 7, 8), {"w": normal(6, 2, 2, 4)}),
    (20, 'ConvTranspose<auto_pad = "SAME_LOWER", strides = [2]>(x, w)', (1, 2, 5), {"w": normal(2, 3, 3)}),
    (20, "ConvTranspose<output_shape = [10], strides = [2]>(x, w)", (1, 2, 5), {"w": normal(2, 3, 3)}),
    (20, "MaxPool<kernel_shape = [3, 2, 2], strides = [2, 2, 1], ceil_mode = 1>(x)", (2, 2, 6, 5, 4), {}),
    (20, "AveragePool<kernel_shape = [3, 2, 2], pads = [1, 0, 1, 1, 1, 0]>(x)", (2, 2, 6, 5, 4), {}),
    (20, 'Pad<mode = "reflect">(x, p)', (3, 5), {"p": [1, -1, 2, 2]}),
    (20, 'Einsum<equation = "b...i,ij,bk->k...j">(x, u, v)', (2, 5, 3), {"u": normal(3, 4), "v": normal(2, 6)}),
    (20, "LRN<size = 3, alpha = 0.5>(x)", (2, 5, 3, 3), {}),
    (20, "DFT<inverse = 1>(x)", (2, 7, 2), {}),
    (20, "STFT(x, s, w)", (2, 40, 1), {"s": 4, "w": normal(16)}),
    (20, f"RNN<{RECURRENT}>(x, w, r, b, n)", (5, 2, 4), recurrent(1)),
    (20, f"GRU<{RECURRENT}, linear_before_reset = 1>(x, w, r, b, n)", (5, 2, 4), recurrent(3)),
    (20, f'LSTM<{RECURRENT}>(x, w, r, b, n, "", "", p)', (5, 2, 4), recurrent(4) | {"p": normal(2, 9)}),
    *[
        (20, f'Resize<mode = "{mode}", coordinate_transformation_mode = "{how}">(x, "", {to})', (1, 2, 5, 6), given)
        for mode in ("nearest", "linear", "cubic")
        for how in ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
        for to, given in (("s", {"s": np.float32([1, 1, 2, 0.7])}), ('"", s', {"s": [1, 2, 3, 13]}))
    ],
]


@pytest.mark.parametrize(("opset", "node", "shape", "weights"), NODES, ids=[row[1] for row in NODES])
def test_a_node_agrees_with_onnx_runtime(opset, node, shape, weights):
    model = parsed(f"(float[] x) => (float[] y) {{ y = {node} }}", opset, **weights)
    assert_agrees(model, x=normal(*shape))


def convolutional(x):
    x = ops.relu(ops.conv2d(x, normal(4, 2, 3, 3), normal(4), stride=2, padding="same"))
    x = ops.interpolate(ops.max_pool2d(x, 2, ceil_mode=True), (5, 4), mode="bilinear")
    return ops.adaptive_avg_pool2d(ops.conv_transpose2d(x, normal(4, 3, 2, 2), stride=2), 3)


def attending(x):
    x = ops.layer_norm(ops.attention(x, x, x, is_causal=True), normal(8), normal(8))
    return ops.gelu(ops.linear(x, normal(8, 3), normal(3)))


def rearranging(x):
    re, im = ops.rfft(ops.pad(x, [(0, 0), (0, 0), (1, 2), (0, 1)], "reflect"))
    return ops.topk(ops.cumsum(re * im, 2)[:, ::-1, 1::2], 2).values


@pytest.mark.parametrize("function", [convolutional, attending, rearranging])
def test_an_exported_graph_comes_back(function):
    x = normal(2, 2, 9, 8)
    graph = router.capture(function, x)
    back = assert_agrees(router.to_onnx(graph), 1e-4, x=x)
    expected = Client().run(graph, x).numpy()
    assert abs(Client().run(back, x).numpy() - expected).max() <= 1e-4 * abs(expected).max()


@pytest.mark.models
def test_minilm_with_a_padded_batch():
    from huggingface_hub import hf_hub_download

    mask = (np.arange(24) < np.array([[24], [9], [2]])).astype(np.int64)
    tokens = np.random.default_rng(0).integers(1000, 30000, mask.shape) * mask
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    graph = assert_agrees(path, 1e-3, input_ids=tokens, attention_mask=mask, token_type_ids=np.zeros_like(mask))
    assert "embeddings.word_embeddings.weight" in graph.constants
    assert sum(op.name == "linear" and op.bias is not None for op in graph.ops) == 6 * 6


@pytest.mark.models
@pytest.mark.parametrize("name", ["model", "model_quantized"])
def test_minilm_has_all_its_layers_as_ops(name):
    from huggingface_hub import hf_hub_download

    names = [op.name for op in router.from_onnx(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx")).ops]
    assert [names.count(layer) for layer in ("layer_norm", "gelu", "attention")] == [13, 6, 6]
