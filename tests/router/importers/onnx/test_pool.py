"""Pools that are made of several ops, against ONNX Runtime."""

import numpy as np
import onnx
import pytest

import ir
import router
from tests.router.importers.onnx.nodes import (
    Fed,
    assert_agrees,
    assert_node_agrees,
    imported,
    model_of,
    normal,
    session_of,
)

pytestmark = pytest.mark.recent_reference


def some_boxes(rng, shape, sizes):
    """From tiny to far larger than the image, and partly outside it."""
    corners = rng.uniform(-6, 14, (shape[0], 2))
    return np.hstack([corners, corners + np.exp(rng.uniform(-3, 4.5, corners.shape))])


REGIONS = [
    Fed("b", 3, "h", "w"),
    Fed("n", 4, make=some_boxes),
    Fed("n", make=lambda rng, shape, sizes: rng.integers(0, sizes["b"], shape), dtype="i8"),
]


@pytest.mark.parametrize("sampling", ["sampling_ratio = 0", "sampling_ratio = 2", 'sampling_ratio = 3, mode = "max"'])
@pytest.mark.parametrize(
    ("opset", "shift"), [(10, ""), (16, ""), (16, ', coordinate_transformation_mode = "output_half_pixel"')]
)
def test_roi_align_takes_any_number_of_boxes(opset, shift, sampling):
    node = f"RoiAlign<output_height = 2, output_width = 3, spatial_scale = 0.7, {sampling}{shift}>"
    sizes = [dict(zip("bhwn", row, strict=True)) for row in ((2, 9, 12, 200), (1, 1, 2, 40), (3, 5, 4, 0))]
    assert_node_agrees(node, REGIONS, sizes, opset=opset)


@pytest.mark.parametrize("samples", [0, 2])
def test_a_box_of_no_image_is_an_error(samples):
    graph = router.from_onnx(model_of(f"RoiAlign<sampling_ratio = {samples}>", REGIONS))
    with pytest.raises(ir.OpstreamError, match="out of range"):
        router.Client().run(graph, np.ones((2, 3, 4, 4), "f4"), np.ones((1, 4), "f4"), [2]).numpy()


@pytest.mark.parametrize("samples", [0, 2])
def test_the_gradient_of_roi_align(samples):
    """The op is linear in the images, so a gradient times any images is the result for those."""
    model, rng = model_of(f"RoiAlign<sampling_ratio = {samples}, output_width = 2>", REGIONS), np.random.default_rng(0)
    x, boxes, images = (one.array(rng, {"b": 2, "h": 9, "w": 8, "n": 20}) for one in REGIONS)
    graph, client, other = imported(model), router.Client(), normal(*x.shape)
    gradient = router.grad(lambda x: client.run(graph, x, boxes, images).sum())(client.tensor(x))
    (wanted,) = session_of(model).run(None, {"x0": other, "x1": boxes, "x2": images})
    assert (gradient.numpy() * other).sum() == pytest.approx(wanted.sum(), abs=1e-4)


WINDOW = "kernel_shape = [2, 3], dilations = [2, 1], strides = [3, 2], pads = [1, 0, 1, 2]"
IMAGES = [{"b": 1 + size % 2, "h": size, "w": 11 - size} for size in range(3, 9)]


@pytest.mark.parametrize(
    "start",
    [
        "AveragePool<ceil_mode = 0",
        "AveragePool<ceil_mode = 1",
        "AveragePool<count_include_pad = 1",
        "LpPool<ceil_mode = 1",
        "LpPool<p = 3",
    ],
)
def test_a_dilated_pool(start):
    assert_node_agrees(f"{start}, {WINDOW}>", [Fed("b", 2, "h", "w")], IMAGES)


def test_columns_become_an_image_of_a_named_size():
    before = "sizes = Shape<start = 2>(x0)"
    columns = (
        "blocks = Constant<value_ints = [2, 1]>() flat = Constant<value_ints = [0, 0, -1]>() c = Reshape(x0, flat)"
    )
    model = model_of(
        "Col2Im<pads = [1, 0, 1, 0], dilations = [2, 1]>", ["c", "sizes", "blocks"], before=f"{before} {columns}"
    )
    model.graph.input.append(onnx.helper.make_tensor_value_info("x0", onnx.TensorProto.FLOAT, ["b", 6, "h", "w"]))
    graph, session = imported(model), session_of(model)
    for shape in ((1, 6, 3, 4), (2, 6, 5, 1)):
        assert_agrees(graph, session, x0=normal(*shape))
