"""Pools that are made of several ops, against ONNX Runtime."""

import numpy as np
import pytest

import ir
import router
from tests.router.importers.onnx.nodes import Fed, assert_node_agrees, model_of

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
