"""Quantised nodes, and the files that ONNX Runtime's quantisers write, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnxruntime import quantization

import router
from tests.router.importers.onnx.nodes import Fed, assert_node_agrees, imported, model_of, session_of, whole

pytestmark = pytest.mark.recent_reference

SIZES = [{"b": 1, "n": 4}, {"b": 3, "n": 50}]
TYPES = [("u1", "u1"), ("u1", "i1"), ("i1", "i1")]


def activations(dtype, *shape):
    return whole(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, *shape, dtype=dtype)


def weights(dtype, *shape):
    """Of 7 bits: without VNNI, ONNX Runtime's sums of larger ones saturate."""
    low = -64 if dtype == "i1" else 0
    return np.random.default_rng(0).integers(low, low + 128, shape).astype(dtype)


def parameters(scale, zero, dtype):
    return np.float32(scale), np.full(np.shape(scale), zero + (0 if dtype == "i1" else 64), dtype)


@pytest.mark.parametrize("scale", [0.25, 0.013, [0.011, 0.02, 0.5, 0.007]], ids=["ties", "one", "each"])
@pytest.mark.parametrize(("dtype", "weight_dtype"), TYPES)
def test_a_product(dtype, weight_dtype, scale):
    a = activations(dtype, "b", "n", 9), *parameters(0.5, 3, dtype)
    b = weights(weight_dtype, 9, 4), *parameters(scale, 0, weight_dtype)
    assert_node_agrees("QLinearMatMul", [*a, *b, *parameters(8, -5, dtype)], SIZES)


@pytest.mark.parametrize(
    ("options", "shape", "scale", "bias"),
    [
        ("<pads = [1, 0, 2, 1]>", (4, 4, 3, 2), 0.25, None),
        (
            "<group = 2, strides = [2, 1], dilations = [1, 2]>",
            (4, 2, 2, 2),
            [0.011, 0.02, 0.5, 0.007],
            [9, -700, 0, 41],
        ),
        ('<group = 4, auto_pad = "SAME_UPPER">', (4, 1, 3), 0.13, [1, 2, 3, 4]),
    ],
)
@pytest.mark.parametrize(("dtype", "weight_dtype"), TYPES)
def test_a_convolution(dtype, weight_dtype, options, shape, scale, bias):
    x = activations(dtype, *("b", 4, "n", 6)[: len(shape)]), *parameters(0.5, 3, dtype)
    weight = weights(weight_dtype, *shape), *parameters(scale, 0, weight_dtype)
    assert_node_agrees(
        f"QLinearConv{options}", [*x, *weight, *parameters(8, -5, dtype), bias and np.int32(bias)], SIZES
    )


@pytest.mark.parametrize("x", [Fed("b", "n"), Fed("n", make=lambda *_: 0), whole(1, 9, "n", dtype="f4")])
def test_dynamic_quantisation(x):
    assert_node_agrees("DynamicQuantizeLinear", [x], SIZES, outputs="y, scale, zero")


def quantized(*shape, scale=0.0317):
    return [activations("u1", *shape), *parameters(scale, 3, "u1")]


RESULT = parameters(0.0431, 9, "u1")
GEMM = [*quantized("n", 9), weights("i1", 4, 9), *parameters([0.0011, 0.002, 0.005, 0.0007], 0, "i1")]


@pytest.mark.parametrize(
    ("node", "operands"),
    [
        ("QLinearAdd", [*quantized("b", "n"), *quantized("n", scale=0.0123), *RESULT]),
        ("QLinearAdd", [*quantized("n"), *quantized("n", scale=0.0123), RESULT[0]]),
        ("QLinearMul", [*quantized("b", "n"), *quantized("n", scale=0.0123), *RESULT]),
        ("QLinearSigmoid", [*quantized("b", "n"), *RESULT]),
        ("QLinearLeakyRelu<alpha = 0.3>", [*quantized("b", "n"), *RESULT]),
        ("QLinearSoftmax<axis = 1, opset = 13>", [*quantized("b", 3, "n"), np.float32(1 / 256), np.uint8(0)]),
        ("QLinearSoftmax<axis = 1, opset = 11>", [*quantized("b", 3, 2), np.float32(1 / 256), np.uint8(0)]),
        ("QLinearConcat<axis = 1>", [*RESULT, *quantized("b", "n"), *quantized("b", 2, scale=0.0123)]),
        ("QLinearWhere", [whole(0, 2, "n", dtype="?"), *quantized("n"), *quantized("n", scale=0.0123), *RESULT]),
        ("QLinearGlobalAveragePool", [*quantized("b", 2, "n", 3), *RESULT]),
        ("QLinearGlobalAveragePool<channels_last = 1>", [*quantized("b", 2, "n", 3), *RESULT]),
        ("QLinearAveragePool<kernel_shape = [3, 2], pads = [1, 0, 1, 0]>", [*quantized("b", 2, "n", 3), *RESULT]),
        ("QGemm<transB = 1, alpha = 0.5>", [*GEMM, np.int32([9, -700, 0, 41]), *RESULT]),
        ("QGemm<transB = 1>", GEMM),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_op_of_onnx_runtimes_own(node, operands):
    assert_node_agrees(f"com.microsoft.{node}", operands, SIZES)


def scales(count):
    return np.linspace(0.01, 0.02, count, dtype="f4")


@pytest.mark.parametrize(
    ("node", "x", "weight", "axis", "op"),
    [
        ("MatMul", ("b", "n", 9), (9, 4), 1, "integer_matmul"),
        ("MatMul", ("b", "n", 9), (9, 4), 0, "linear"),
        ("MatMul", ("b", 33100), (33100, 2), 1, "linear"),
        ("Gemm<transB = 1, alpha = 0.5>", ("n", 4), (4, 4), 0, "integer_matmul"),
        ("Gemm<transB = 1>", ("n", 4), (4, 4), 1, "linear"),
        ("Gemm<transA = 1>", (9, "n"), (9, 4), 1, "integer_matmul"),
        ("Conv<pads = [1, 2], group = 2>", ("b", 4, "n"), (4, 2, 3), 0, "integer_conv"),
        ("Conv", ("b", 4, "n"), (4, 4, 3), 1, "conv1d"),
    ],
)
def test_dequantised_operands_are_summed_as_integers_unless_a_scale_varies_along_a_sum_or_that_is_long(
    node, x, weight, axis, op
):
    steps, scale, zero = weights("i1", *weight), scales(weight[axis]), np.arange(weight[axis], dtype="i1")
    before = f"a = DequantizeLinear(x, x_scale, x_zero)  w = DequantizeLinear<axis = {axis}>(steps, scale, zero)"
    model = model_of(node, ["a", "w"], before=before)
    model.graph.input.append(onnx.helper.make_tensor_value_info("x", onnx.TensorProto.UINT8, x))
    constants = {"x_scale": np.float32(0.1), "x_zero": np.uint8(77), "steps": steps, "scale": scale, "zero": zero}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(a), name) for name, a in constants.items())
    graph, x = imported(model), activations("u1", *x).array(np.random.default_rng(0), SIZES[1])
    assert op in [step.name for step in graph.ops]
    (expected,) = ReferenceEvaluator(model).run(None, {"x": x})
    np.testing.assert_allclose(router.Client().run(graph, x), expected, rtol=0, atol=2e-5 * np.abs(expected).max())


@pytest.mark.parametrize(("axis", "count", "shape"), [(0, 1, (3, 4)), (0, 9, (3, 4)), (1, 4, (9, 4))])
def test_only_the_rows_that_are_picked_from_a_table_are_dequantised(axis, count, shape):
    model = model_of(f"DequantizeLinear<axis = {axis}>", [weights("i1", 9, 4), scales(count)], outputs="table")
    model.graph.node.append(onnx.helper.make_node("Gather", ["table", "rows"], ["y"]))
    model.graph.input.append(onnx.helper.make_tensor_value_info("rows", onnx.TensorProto.INT64, [3]))
    model.graph.output[0].name = "y"
    graph, rows = imported(model), np.array([8, -2, 0])
    assert [op.out.shape for op in graph.ops if op.name == "dequantize"] == [shape]
    np.testing.assert_array_equal(router.Client().run(graph, rows), session_of(model).run(None, {"rows": rows})[0])


NET = """<ir_version: 9, opset_import: ["": 17]> net (float[batch, 3, 12, 12] x) => (float[batch, 10] y) {
    a = Conv<pads = [1, 1, 1, 1]>(x, first, first_bias)  b = Relu(a)
    c = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(b)
    d = Conv<pads = [1, 1, 1, 1], group = 8>(c, depthwise)  e = Sigmoid(d)  f = Mul(d, e)  g = Add(f, c)
    h = Concat<axis = 1>(g, c)  i = GlobalAveragePool(h)  j = Flatten(i)
    k = Gemm<transB = 1>(j, hidden, hidden_bias)  y = MatMul(k, last)
}"""
WEIGHTS = {"first": (8, 3, 3, 3), "depthwise": (8, 1, 3, 3), "hidden": (24, 16), "last": (24, 10)}


class Batches(quantization.CalibrationDataReader):
    def __init__(self, x):
        self.batches = iter([{"x": x}])

    def get_next(self):
        return next(self.batches, None)


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_a_net_from_onnx_runtimes_quantiser(form, per_channel, tmp_path):
    """Its weights have 7 bits, as above. A tie that rounds the other way moves a result by a step or two of its 255."""
    rng, model, path = np.random.default_rng(0), onnx.parser.parse_model(NET), tmp_path / "net.onnx"
    for name, shape in (WEIGHTS | {"first_bias": (8,), "hidden_bias": (24,)}).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(rng.normal(0, 0.3, shape).astype("f4"), name))
    x, options = rng.normal(size=(5, 3, 12, 12)).astype("f4"), {"per_channel": per_channel, "reduce_range": True}
    onnx.save(model, path)
    if form == "dynamic":
        quantization.quantize_dynamic(path, path, **options)
    else:
        dtype = quantization.QuantType.QInt8 if form == "QDQ" else quantization.QuantType.QUInt8
        quantization.quantize_static(
            path, path, Batches(x), quantization.QuantFormat[form], activation_type=dtype, **options
        )
    graph, (expected,) = imported(path), session_of(onnx.load(path)).run(None, {"x": x})
    names = [op.name for op in graph.ops]
    assert (names.count("integer_conv"), names.count("integer_matmul")) == (2, 2)
    assert max(constant.ir.size for constant in graph.constants.values() if constant.ir.dtype.is_float) <= 24
    for runner in ("numpy", "onnxruntime", "torch", "numba"):
        errors = np.abs(router.Client(runner).run(graph, x).numpy() - expected) / np.ptp(expected)
        assert errors.max() < 2.5 / 255
        assert np.median(errors) < 1e-6


@pytest.mark.models
def test_quantised_minilm():
    """Each stretch from one quantisation of activations to the next is fed ONNX Runtime's values, and gives them.

    From end to end, an activation that is within rounding of a tie may go either way, and the layers after it spread
    that step. So there the bound is a share of the error that quantisation itself makes.
    """
    from huggingface_hub import hf_hub_download

    model, floats = (
        onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx"))
        for name in ("model_quantized", "model")
    )
    mask = (np.arange(24) < np.array([[24], [9], [2]])).astype(np.int64)
    tokens = np.random.default_rng(0).integers(1000, 30000, mask.shape) * mask
    inputs = {"input_ids": tokens, "attention_mask": mask, "token_type_ids": 0 * mask}
    graph, (expected,), (exact,) = imported(model), *(session_of(one).run(None, inputs) for one in (model, floats))
    assert sum(op.name == "integer_matmul" for op in graph.ops) == 6 * 6
    assert sum(constant.ir.nbytes for constant in graph.constants.values() if constant.ir.dtype.is_float) < 300_000
    error = router.Client().run(graph, **inputs).numpy() - expected
    assert np.linalg.norm(error) < 0.25 * np.linalg.norm(expected - exact)

    nodes = [node for node in model.graph.node if node.op_type == "DynamicQuantizeLinear"]
    model.graph.output.extend(onnx.helper.make_empty_tensor_value_info(node.input[0]) for node in nodes)
    values = session_of(model).run(None, inputs)
    for at, (node, value) in enumerate(zip(nodes, values[1:], strict=True)):
        node.input[0], inputs[f"fed{at}"] = f"fed{at}", value
        model.graph.input.append(onnx.helper.make_tensor_value_info(f"fed{at}", onnx.TensorProto.FLOAT, value.shape))
    for found, value in zip(router.Client().run(router.from_onnx(model), **inputs).values(), values, strict=True):
        np.testing.assert_allclose(found, value, rtol=0, atol=1e-5 * np.abs(value).max())
