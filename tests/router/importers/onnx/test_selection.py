"""Sizes that depend on data, from one saved import, against ONNX Runtime on several inputs."""

import numpy as np
import pytest
import torch

import ir
import router
from tests.detectors import Detector, images, random_boxes
from tests.router.importers.onnx.nodes import assert_agrees, imported, parsed, session_of
from tests.router.importers.onnx.test_named_sizes import on_matrix

MASK = "mask = Greater(x, half) "
COUNT = MASK + "ones = Cast<to=7>(mask)  count = ReduceSum<keepdims=0>(ones)  counts = Unsqueeze(count, v0) "
EARLY_RETURN = """flat = Reshape(mask, back)  chosen = Compress(x, flat)  size = Size(chosen)  test = {test}(size, zero)
    y = If(test) <{empty}_branch = none () => (a) {{ a = Slice(table, v0, v0) }},
        {other}_branch = some () => (b) {{ most = ReduceMax(chosen)  b = Sub(chosen, most) }}>"""
BODIES = [
    "y = NonZero(x)",
    MASK + "at = NonZero(mask)  rows = Transpose(at)  y = GatherND(x, rows)",
    MASK + "flat = Reshape(mask, back)  y = Compress(x, flat)",
    MASK + "column = Gather<axis=1>(mask, zero)  y = Compress<axis=0>(x, column)",
    MASK + EARLY_RETURN.format(test="Equal", empty="then", other="else"),
    MASK + EARLY_RETURN.format(test="Greater", empty="else", other="then"),
    MASK + EARLY_RETURN.format(test="Equal", empty="then", other="else").replace("(size, zero)", "(size, one)"),
    "y = Unique(x)",
    "u, y = Unique<sorted=0>(x)",
    "u, i, y = Unique<sorted=0>(x)",
    "u, i, j, y = Unique<sorted=0>(x)",
    COUNT + "y = Range(zero, count, one)",
    COUNT + "step = Neg(two)  y = Range(count, n, step)",
    "total = ReduceSum<keepdims=0>(x)  y = Range(half, total, half)",
    COUNT + "y = ConstantOfShape(counts)",
    COUNT + "y = Expand(three, counts)",
    COUNT + "tiled = Tile(table, counts)  to = Concat<axis=0>(v2, counts, v2)  y = Reshape(tiled, to)",
    COUNT + "y = Slice(x, v0, counts, v1)",
    COUNT + "start = Sub(counts, v4)  y = Slice(x, start, far, v1)",
    COUNT + "start = Sub(counts, v4)  y = Slice(x, start, before, v0, back)",
    COUNT + "y = Tile(table, counts)",
    COUNT + "more = Sub(counts, v1)  pads = Concat<axis=0>(v0, v1, more, v0)  y = Pad(x, pads)",
    COUNT + "flat = Reshape(x, back)  y, i = TopK(flat, counts)",
]


@pytest.mark.recent_reference
@pytest.mark.parametrize("body", BODIES)
def test_on_other_data(body):
    model, random = on_matrix(body), np.random.default_rng(0)
    graph, session = imported(model), session_of(model)
    for x in [
        *(random.integers(-1, 3, shape) for shape in ((1, 1), (4, 3), (4, 3), (9, 5))),
        np.zeros((2, 2)),
        np.eye(1),
    ]:
        assert_agrees(graph, session, x=x.astype(np.float32))


@pytest.mark.parametrize("centred", [0, 1])
def test_non_max_suppression(centred):
    """Every third box has two of its corners swapped."""
    text = f"""(float[batch, n, 4] boxes, float[batch, classes, n] scores, int64[1] most, float[1] least) => (y) {{
        y = NonMaxSuppression<center_point_box={centred}>(boxes, scores, most, overlap, least)
    }}"""
    model, random = parsed(text, overlap=np.float32([0.4])), np.random.default_rng(0)
    graph, session = imported(model), session_of(model)
    runs = (1, 1, 1, 1, 0), (2, 3, 90, 2**63 - 1, 0.3), (2, 3, 90, 4, 0), (1, 2, 9, 5, 2)
    for batch, classes, count, most, least in runs:
        boxes = random_boxes(batch * count).reshape(batch, count, 4)
        boxes[:, ::3] = boxes[:, ::3, [2, 1, 0, 3]]
        scores = random.random((batch, classes, count), np.float32)
        assert_agrees(graph, session, boxes=boxes, scores=scores, most=np.array([most]), least=np.float32([least]))


def test_what_needs_a_number_says_that_the_data_decides_it():
    body = "at = NonZero(x)  parts = SplitToSequence<axis=1>(at)  y = SequenceAt(parts, zero)"
    with pytest.raises(ir.UnsupportedOpError, match="depends on the size 'count', which the data decides"):
        router.from_onnx(on_matrix(body))


@pytest.mark.recent_reference
def test_a_detector_from_pytorchs_exporter_gives_its_boxes(client):
    from onnxscript import opset18 as op

    def nms(boxes, scores, iou_threshold: float):
        limit, overlap = op.Constant(value_ints=[2**63 - 1]), op.Constant(value_floats=[iou_threshold])
        return op.Gather(
            op.NonMaxSuppression(op.Unsqueeze(boxes, [0]), op.Unsqueeze(scores, [0, 1]), limit, overlap), 2, axis=1
        )

    detector, table = Detector().eval(), {torch.ops.torchvision.nms.default: nms}
    model = torch.onnx.export(detector, tuple(images()[:1]), custom_translation_table=table, verbose=False).model_proto
    graph = imported(model)
    for image in images():
        for found, expected in zip(client.run(graph, image).values(), detector(image), strict=True):
            np.testing.assert_allclose(found.numpy(), expected.detach().numpy(), 1e-5, 1e-5, strict=True)


def test_a_detector_exports_and_imports_again():
    detector = Detector()
    model = router.to_onnx(router.from_torch(detector, images()[0]))
    graph, session = imported(model), session_of(model)
    for image in images():
        assert_agrees(graph, session, image=image.numpy())
        np.testing.assert_allclose(session.run(None, {"image": image.numpy()})[0], detector(image)[0].detach(), 0, 1e-4)
