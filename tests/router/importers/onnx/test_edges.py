"""Attributes and ranks at the edge of what ONNX allows, against ONNX Runtime; and half precision, against f64."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

import ir
import router
from tests.router.importers.onnx.nodes import normal

MOST, LEAST = 2**63 - 1, -(2**63)
NONE = np.zeros(0, np.int64)


def model_of(opset, node, x, *operands):
    """The node, with `x` as the input and then each operand as an initializer, or left out if it is None."""
    names = ["x", *('""' if one is None else f"c{place}" for place, one in enumerate(operands))]
    text = f'<ir_version: 10, opset_import: ["": {opset}]> main (x) => (y) {{ y = {node}({", ".join(names)}) }}'
    model = onnx.parser.parse_model(text)
    kind = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
    model.graph.input[0].CopyFrom(onnx.helper.make_tensor_value_info("x", kind, x.shape))
    given = [(name, one) for name, one in zip(names[1:], operands, strict=True) if one is not None]
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(one), name) for name, one in given)
    return model


def ours(model, x):
    return router.Client().run(ir.loads(ir.dumps(router.from_onnx(model))), x).numpy()


X, SCALAR, VECTOR, EMPTY, IMAGE = normal(3, 4), normal(), normal(5), normal(2, 0, 3), normal(2, 4, 5, 6)
ONE = np.float32([1.5])
REDUCTIONS = ["L1", "L2", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare", "Sum"]
EDGES = [
    (7, "BatchNormalization<spatial = 1>", X, *[abs(normal(4))] * 4),
    (7, "Clip<min = -0.5>", X),
    (7, "Dropout<ratio = 0.3>", X),
    (7, "Pad<pads = [1, 0, 0, 2], value = 1.5>", X),
    (7, "Slice<starts = [1], ends = [-1], axes = [1]>", X),
    (7, "Softmax", IMAGE),
    (7, "Upsample<scales = [1.0, 1.0, 2.0, 1.5]>", IMAGE),
    (9, 'Upsample<mode = "linear">', IMAGE, np.float32([1, 1, 2, 1.5])),
    (9, "Scatter<axis = 1>", X, [[1, 3]], normal(1, 2)),
    (10, 'Resize<mode = "linear">', IMAGE, np.float32([1, 1, 0.6, 2])),
    (10, 'ConvTranspose<auto_pad = "SAME_UPPER", strides = [2]>', normal(1, 2, 5), normal(2, 3, 3)),
    (10, "ConvTranspose<output_shape = [10], strides = [2]>", normal(1, 2, 5), normal(2, 3, 3)),
    *[(opset, "GroupNormalization<num_groups = 2>", IMAGE, normal(2), normal(2)) for opset in (18, 20)],
    (21, "GroupNormalization<num_groups = 2>", X, normal(4), normal(4)),
    (15, "BatchNormalization", VECTOR, ONE, ONE, ONE, ONE),
    (11, "BatchNormalization", X, *[abs(normal(4))] * 4),
    (17, "LayerNormalization<axis = 0>", VECTOR, VECTOR),
    (17, "LayerNormalization<axis = 0>", X, normal(4)),
    (11, "InstanceNormalization", normal(2, 3, 1), normal(3), normal(3)),
    (13, "MeanVarianceNormalization<axes = [1]>", X),
    (11, "MeanVarianceNormalization", IMAGE),
    (11, "LpNormalization<p = 1>", VECTOR * 0),
    *[
        (13, "Slice", X, [start], [end], [-1], [step])
        for start, end in ((0, MOST), (-1, LEAST), (MOST, LEAST), (LEAST, MOST), (2, 2**31 - 1), (1, 1))
        for step in (MOST, 2**31, -1, -MOST)
    ],
    (13, "Slice", EMPTY, [-1], [LEAST], [1], [-1]),
    (13, "Slice", X, NONE, NONE, NONE),
    (18, "Pad", X, NONE, None, NONE),
    (18, "Pad", X, [1, 2], ONE, [-1]),
    (18, "Pad", EMPTY, [0, 1, 0, 0, 1, 0]),
    (18, "Pad", X, [-3, 0, 1, 0]),
    (19, 'Pad<mode = "wrap">', X, [0, 9, 0, -1]),
    (11, 'Pad<mode = "edge">', VECTOR, [-2, 3]),
    (13, "Squeeze", normal(1, 3, 1), NONE),
    (13, "Squeeze", SCALAR),
    (13, "Unsqueeze", SCALAR, [0, -1]),
    (13, "Unsqueeze", X, NONE),
    (13, "Unsqueeze", X, 1),
    *[(18, f"Reduce{name}", x, NONE) for name in REDUCTIONS for x in (SCALAR, X)],
    *[(18, f"Reduce{name}", EMPTY, [1]) for name in ("L1", "L2", "Max", "Prod", "Sum", "LogSumExp")],
    *[(11, f"Reduce{name}<axes = [1, -1]>", np.int32([[3, -4], [7, 8]])) for name in ("L1", "L2", "Mean", "Max")],
    (13, "ReduceSum<noop_with_empty_axes = 1>", X, NONE),
    (12, "ArgMax<axis = -1, select_last_index = 1, keepdims = 0>", VECTOR * 0),
    (11, "CumSum<exclusive = 1, reverse = 1>", EMPTY, 1),
    (11, "CumSum<exclusive = 1>", VECTOR, [-1]),
    (11, "Flatten<axis = 0>", SCALAR),
    (11, "Flatten<axis = -1>", EMPTY),
    (11, "Transpose", SCALAR),
    (11, "Expand", SCALAR, NONE),
    (11, "Expand", ONE, [2, 0]),
    (11, "Tile", X, [0, 2]),
    (11, "Tile", SCALAR, NONE),
    (11, "Reshape", ONE, NONE),
    (11, "Reshape", EMPTY, [-1, 6]),
    (14, "Reshape<allowzero = 1>", EMPTY, [0, 7]),
    (11, "Concat<axis = -2>", EMPTY, normal(2, 1, 3)),
    (11, "Split<axis = -1>", X),
    (15, "Shape<start = -9, end = 9>", X),
    (15, "Shape", SCALAR),
    (11, "Gather<axis = -1>", X, NONE),
    (11, "Gather", X, NONE),
    (11, "Gather", VECTOR, -5),
    (11, "Gather", normal(200), np.int32([[-1]])),
    (11, "GatherElements", VECTOR, NONE),
    (11, "GatherND", X, [-1, -1]),
    (11, "GatherND", X, NONE.reshape(0, 2)),
    (11, "ScatterND", X, [-1, 2], SCALAR),
    (11, "ScatterElements", VECTOR, NONE, normal(0)),
    *[(14, f"Trilu<upper = {upper}>", X, k) for upper in (0, 1) for k in (2**40, -(2**40), MOST - 1)],
    (11, "EyeLike<k = -9>", X),
    (11, "OneHot<axis = 0>", np.array([-1]), [3], np.float32([2, 5])),
    (11, "OneHot", np.float32([1.7, 9]), np.float32(3), np.float32([2, 5])),
    *[
        (opset, f"{name}<axis = -1>", x)
        for opset in (11, 13)
        for name in ("Softmax", "Hardmax")
        for x in (VECTOR, EMPTY)
    ],
    (11, "Clip", X, np.float32(1), np.float32(-1)),
    (11, "Clip", SCALAR, None, np.float32(-1)),
    (13, "Clip", SCALAR, ONE),
    (13, "Hardmax<axis = 1>", EMPTY),
    (11, "Dropout<ratio = 0.3>", X),
    (11, "PRelu", SCALAR, SCALAR),
    (12, "Celu<alpha = -2.0>", X),
    (11, "Shrink<lambd = 0.0>", X),
    (11, "Sum", X),
    (11, "Mean", SCALAR, X, ONE),
    (13, "Pow", np.int32([2, -3]), np.float32(2)),
    (13, "Pow", X, [3]),
    (13, "Mod<fmod = 1>", np.int8([-128, -7, 7]), np.int8([5, -128, -2])),
    (13, "Div", np.int32([-7, 7]), np.int32(-2)),
    (11, "MatMul", VECTOR, VECTOR),
    (11, "MatMul", VECTOR, normal(5, 2)),
    (11, "MatMul", normal(2, 0), normal(0, 3)),
    (11, "Gemm<transA = 1, beta = 2.0>", X, X, SCALAR),
    (12, 'Einsum<equation = ",ij->ji">', SCALAR, X),
    (12, 'Einsum<equation = "ii">', normal(3, 3)),
    (11, "GlobalAveragePool", normal(2, 3, 4)),
    (11, "GlobalMaxPool", normal(2, 3, 2, 2, 2)),
    (11, f"MaxPool<kernel_shape = [2, 2], strides = [{2**31 - 1}, 1]>", IMAGE),
    (11, 'MaxPool<kernel_shape = [2, 3], strides = [2, 2], auto_pad = "VALID", ceil_mode = 1>', IMAGE),
    (11, 'AveragePool<kernel_shape = [3, 3], strides = [2, 4], auto_pad = "SAME_LOWER", count_include_pad = 1>', IMAGE),
    (11, "Conv<pads = [4, 0, 0, 5]>", IMAGE, normal(2, 4, 1, 1)),
    (11, "Conv", normal(0, 2, 3), normal(1, 2, 2)),
    (11, "ConvTranspose<output_padding = [1], strides = [2], pads = [0, 2]>", normal(1, 2, 3), normal(2, 1, 3)),
    (11, 'Resize<mode = "linear">', X, normal(0), np.float32([2.5, 0.5])),
    (11, "Resize", X, normal(0), normal(0), [1, 9]),
    (18, "Resize<axes = [-1]>", X, None, None, [2]),
    (18, "CenterCropPad<axes = [-1]>", X, [7]),
    (11, "DepthToSpace<blocksize = 1>", IMAGE),
    (11, "ReverseSequence<batch_axis = 0, time_axis = 1>", X, [0, 4, 1]),
    (11, "Compress<axis = -1>", X, [False, True]),
    (13, "QuantizeLinear", SCALAR, np.float32(0.1), np.int8(3)),
    (13, "DequantizeLinear<axis = -1>", np.int8([1, 2]), np.float32([2, 3])),
]


@pytest.mark.recent_reference
@pytest.mark.parametrize("row", EDGES, ids=lambda row: f"{row[1]}-{row[0]}")
def test_an_edge_agrees_with_onnx_runtime(row):
    model, x = model_of(*row), row[2]
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    np.testing.assert_allclose(ours(model, x), session.run(None, {"x": x})[0], rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ((18, "Pad", X, [1, 1]), "two pads for each of 2 axes"),
        ((13, "Slice", X, [0, 0], [1]), "differ in length"),
        ((13, "Tile", X, [2]), r"Tile: its operands, of shapes \[\[3, 4\], \[1\]\], do not fit"),
        ((13, 'DepthToSpace<blocksize = 2, mode = "?">', IMAGE), "do not fit its definition with this blocksize, mode"),
        ((12, 'Einsum<equation = "ii">', normal(2, 3)), "the label 'i' have different sizes, 2 and 3"),
    ],
)
def test_operands_that_do_not_fit_are_named(row, message):
    with pytest.raises(ir.InvalidOpError, match=message):
        router.from_onnx(model_of(*row))


SMALL = np.concatenate([normal(2, 8) * 1e-3, normal(6, 8)])
HALVES = [
    *[(name, SMALL) for name in ("Selu", "Elu", "Celu", "Mish", "Softsign", "Softplus", "HardSwish", "Sinh")],
    ("LpNormalization", SMALL),
    ("Swish<alpha = 1.5>", SMALL),
    ("MeanVarianceNormalization<axes = [0]>", SMALL + 30),
    ("Mean", SMALL * 9000, SMALL * 9000, abs(SMALL) * 9000),
    ("Sum", SMALL + 4, SMALL, -4 - SMALL),
    ("Gemm<alpha = 0.25, beta = 3.0>", SMALL, SMALL.T, SMALL),
    ("Gemm", SMALL, SMALL.T, SMALL[-1]),
    ('Einsum<equation = "ij,jk,kl">', SMALL, SMALL.T, SMALL),
    ("LayerNormalization", SMALL, SMALL, SMALL.T),
    ("AveragePool<kernel_shape = [2, 3, 3]>", SMALL.reshape(1, 1, 4, 4, 4)),
]


@pytest.mark.recent_reference
@pytest.mark.parametrize("dtype", [ir.DType.F16, ir.DType.BF16], ids=str)
@pytest.mark.parametrize("row", HALVES, ids=lambda row: row[0])
def test_half_types_are_rounded_once(row, dtype):
    node, *arrays = row
    halves = [array.astype(dtype.numpy) for array in arrays]
    wide = [array.astype("f8") for array in halves]
    (exact,) = ReferenceEvaluator(model_of(24, node, *wide)).run(None, {"x": wide[0]})
    found = ours(model_of(24, node, *halves), halves[0])
    assert found.dtype == dtype.numpy
    np.testing.assert_allclose(found.astype("f8"), exact, rtol=0.51 * 2.0 ** (-10 if dtype == "f16" else -7), atol=1e-6)
