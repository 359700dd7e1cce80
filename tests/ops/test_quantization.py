"""What the rows of the quantised ops do not show: numbers as parameters, folding, and chains of them."""

import numpy as np
import onnx
import onnxruntime
import pytest

import ir
import router
from ir.passes.folding import is_foldable
from router import Client, ops

RNG = np.random.default_rng(0)
WEIGHT, KERNEL = RNG.integers(-128, 128, (64, 8), np.int8), RNG.integers(-128, 128, (4, 4, 3, 3), np.int8)
SCALES = RNG.uniform(0.01, 0.02, 8).astype(np.float32)


def test_scales_and_zero_points_may_be_numbers():
    x = Client().tensor([[-1, 0.25, 0.75, 200]], "f16")
    assert (x.quantize(0.5).dtype, x.quantize(0.5).tolist()) == ("i8", [[-2, 0, 2, 127]])
    steps = x.quantize(0.5, np.uint8(1))
    assert (steps.dtype, steps.tolist()) == ("u8", [[0, 1, 3, 255]])
    assert (steps.dequantize(0.5, 1).dtype, steps.dequantize(0.5, 1).tolist()) == ("f32", [[-0.5, 0, 1, 127]])
    assert steps.integer_matmul(steps.T, 1, 255).tolist() == [[255 - 2 * 252]]
    assert steps[None].integer_conv(np.int8([[[2]]]), 1, -1, padding=1).tolist() == [[[0, -3, 0, 6, 762, 0]]]
    with pytest.raises(ir.InvalidOpError, match="quantize: zero_point 128 does not fit i8"):
        x.quantize(0.5, 128)
    with pytest.raises(ir.InvalidOpError, match=r"dequantize: zero_point 0\.5 is not a whole number"):
        steps.dequantize(1, 0.5)
    with pytest.raises(ir.InvalidOpError, match=r"quantize: x's dtype must be one of .*, not u8"):
        steps.quantize(0.5)


def test_only_a_scale_has_a_gradient():
    client = Client()
    x, scale = client.tensor([1, 2.2], "f32"), client.tensor(0.5, "f32")
    assert router.grad(lambda x: x.quantize(0.5).dequantize(0.5).sum())(x).tolist() == [0, 0]
    assert router.grad(lambda scale: x.quantize(0.5).dequantize(scale, 1).sum())(scale).item() == 1 + 3


@pytest.mark.parametrize(("dtype", "shape", "folds"), [("i8", (4, 4), False), ("u8", (), True), ("i32", (4,), True)])
def test_a_weight_is_never_folded_into_floats_but_a_number_or_a_bias_is(dtype, shape, folds):
    graph = router.capture(lambda x: x.dequantize(0.5), ir.Spec(shape, dtype))
    assert is_foldable(graph.ops[0], [tensor.id for tensor in graph.ops[0].inputs]) == folds


def there_and_back(x, scale, zero=3):
    return ops.dequantize(ops.quantize(x, scale, zero, "u8"), scale, zero)


def weight_of(x, steps, scale):
    return ops.dequantize(x.client.tensor(steps), scale)


CHAINS = {
    "weight": lambda x: x @ weight_of(x, WEIGHT, SCALES),
    "blocks": lambda x: x @ weight_of(x, WEIGHT.reshape(2, 32, 8), np.stack([SCALES, -SCALES])[:, None]).reshape(64, 8),
    "product": lambda x: there_and_back(x, 0.01) @ weight_of(x, WEIGHT, SCALES),
    "float weight": lambda x: ops.conv2d(
        there_and_back(x, 0.01).reshape(3, 4, 4, 4), KERNEL / np.float32(300)
    ).quantize(1),
    "conv": lambda x: ops.conv2d(there_and_back(x, 0.01).reshape(3, 4, 4, 4), weight_of(x, KERNEL, 2**-8)).quantize(1),
    "twice": lambda x: there_and_back(there_and_back(x, 0.3), 0.07),
    "other zero": lambda x: x.quantize(0.1, -3).dequantize(0.2, 5),
}


@pytest.mark.parametrize("chain", CHAINS)
def test_onnx_runtimes_optimiser_changes_no_result_and_folds_no_weight(chain, tmp_path):
    x = np.random.default_rng(1).uniform(0, 3, (3, 64)).astype(np.float32)
    graph, options = router.capture(CHAINS[chain], x), onnxruntime.SessionOptions()
    options.log_severity_level, options.optimized_model_filepath = 4, str(tmp_path / "optimised.onnx")
    session = onnxruntime.InferenceSession(router.to_onnx(graph).SerializeToString(), options)
    expected = Client().run(graph, x).numpy()
    np.testing.assert_allclose(session.run(None, {"x": x})[0], expected, rtol=0, atol=1e-5 * np.abs(expected).max())
    kinds = [node.op_type for node in onnx.load(tmp_path / "optimised.onnx").graph.node]
    assert kinds.count("DequantizeLinear") >= sum(op.name == "dequantize" for op in graph.ops)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(("low", "high", "kind"), [(-64, 64, "INT8"), (-65, 64, "UINT8"), (-64, 65, "UINT8")])
def test_onnx_products_are_of_unsigned_bytes_unless_a_weight_is_too_small_to_saturate(dtype, low, high, kind):
    x, weight = np.full((2, 64), np.iinfo(dtype).max, dtype), np.tile(np.int8([low, high]), (64, 1))
    graph = router.capture(
        lambda x: (x.integer_matmul(weight, 3, np.int8([-5, 7])), x.reshape(2, 4, 4, 4).integer_conv(KERNEL)), x
    )
    model = onnx.shape_inference.infer_shapes(router.to_onnx(graph)).graph
    types = {one.name: one.type.tensor_type.elem_type for one in (*model.input, *model.value_info)}
    types |= {one.name: one.data_type for one in model.initializer}
    operands = [types[name] for node in model.node if node.op_type.endswith("Integer") for name in node.input[:2]]
    assert list(map(onnx.TensorProto.DataType.Name, operands)) == ["UINT8", kind, "UINT8", "UINT8"]
    expected = (x.astype(int) - 3) @ (weight.astype(int) - [-5, 7])
    np.testing.assert_array_equal(Client("onnxruntime").run(graph, x)[0], expected)
