import os

import numpy as np
import onnx
import onnxruntime
import pytest
from click.testing import CliRunner

import ir
import router
import runners
from router import exporting, ops
from router.cli import main
from runners.testing.checking import mismatch
from runners.testing.table import ROWS
from tests.table import PARTS, cases_of

NOT_IN_ONNX = {"uniform", "normal", "dropout", "deform_conv2d_backward"}


def run(model, feeds):
    return onnxruntime.InferenceSession(model if isinstance(model, str) else model.SerializeToString()).run(None, feeds)


@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize("name", sorted(ROWS.keys() - NOT_IN_ONNX))
def test_every_op_exports_to_a_valid_model_with_the_right_result(name, part):
    runner, compared = runners.OnnxRuntimeRunner(), 0
    for case in cases_of(name, part):
        if case.error or (name == "nms_mask" and case.inputs[0].dtype == np.float64):  # ONNX has it only in f32.
            continue
        op = case.op
        graph = ir.Graph([op], {f"in{t.id}": t for t in op.inputs}, {f"out{t.id}": t for t in op.outputs})
        model = router.to_onnx(graph)
        onnx.checker.check_model(model, full_check=True)
        needs_guards = name.startswith(("max_pool", "topk")) and not np.isfinite(case.inputs[0]).all()
        reason = runner.declines(op)
        if not needs_guards and (reason is None or "empty tensors" in reason):
            feeds = {port: np.asarray(array, order="C") for port, array in zip(graph.inputs, case.inputs, strict=True)}
            assert mismatch(case, run(model, feeds)) is None, case
            compared += 1
    assert compared or part == "rest"


def test_names_and_scopes_carry_over(client):
    weight = client.tensor(np.full((2, 2), 2), "f32", name="fc.weight")

    def network(x, t0):
        with router.scope("head"):
            return {"logits": ops.linear(x, weight) + t0, "x": x}

    model = router.to_onnx(router.capture(network, ir.Spec((1, 2)), ir.Spec(2)))
    onnx.checker.check_model(model, full_check=True)
    assert [port.name for port in model.graph.output] == ["logits", "x_2"]
    assert [tensor.name for tensor in model.graph.initializer] == ["fc.weight"]
    assert model.graph.node[0].name.startswith("/head/")
    feeds = {"x": np.ones((1, 2), np.float32), "t0": np.arange(2, dtype=np.float32)}
    assert [result.tolist() for result in run(model, feeds)] == [[[4, 5]], [[1, 1]]]


def test_large_weights_go_in_a_file_of_their_own(dense, tmp_path, monkeypatch):
    monkeypatch.setattr(exporting, "MAX_INLINE_BYTES", 8)
    path = str(tmp_path / "dense.onnx")
    router.to_onnx(dense.graph, path)
    onnx.checker.check_model(path, full_check=True)
    assert (tmp_path / "dense.onnx.data").stat().st_size > 4096
    np.testing.assert_array_equal(run(path, {"x": dense.x})[0], dense.expected)


def test_large_weights_cannot_go_beside_a_pipe(dense, tmp_path, monkeypatch):
    monkeypatch.setattr(exporting, "MAX_INLINE_BYTES", 8)
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(ir.InvalidOpError, match="must be a file"):
        router.to_onnx(dense.graph, pipe)
    assert list(tmp_path.iterdir()) == [pipe]


def test_all_that_cannot_be_exported_is_listed_and_no_file_is_left(tmp_path):
    graph = router.capture(lambda seed: ops.dropout(ops.normal(seed, 3), 0.5, seed), ir.Spec((), "i64"))
    with pytest.raises(ir.UnsupportedOpError, match=r"(?s)of normal, at test_exporting.py.*of dropout"):
        router.to_onnx(graph, tmp_path / "no.onnx")
    assert not list(tmp_path.iterdir())


def test_the_command(dense, tmp_path):
    dense.graph.save(source := str(tmp_path / "dense.ops"))
    path = str(tmp_path / "dense.onnx")
    assert CliRunner().invoke(main, ["export", source, path]).exit_code == 0
    np.testing.assert_array_equal(run(path, {"x": dense.x})[0], dense.expected)
    assert CliRunner().invoke(main, ["export", source, source]).exit_code == 2
