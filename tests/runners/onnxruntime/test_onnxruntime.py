import numpy as np
import pytest
import torch
from packaging.version import Version

import ir
import router
import runners
from benchmarks.torch_resnet import torch_resnet18
from examples.resnet18 import SIDE, capture_resnet18, load_weights
from router import Client, ops
from runners.onnxruntime import kernels, model
from runners.testing import check_runner
from runners.testing.table import ROWS
from tests.table import PARTS, cases_of

NEVER_TAKEN = {"uniform", "normal", "dropout", "deform_conv2d_backward"}
NOT_IN_F64 = {"erf", "gelu", "nms_mask"}
NOT_IN_F64 |= {name for name in ROWS if name.startswith(("conv", "avg_pool")) and "bias" not in name}
if Version(model.onnxruntime.__version__) < Version("1.25"):
    NEVER_TAKEN.add("deform_conv2d")
    NOT_IN_F64 |= {"cos", "tan"}


def may_be_declined(case):
    lacking = ("bf16", "f64") if case.name in NOT_IN_F64 else ("bf16",)
    return case.name in NEVER_TAKEN or any(t.dtype in lacking or not t.size for t in case.op.inputs + case.op.outputs)


@pytest.fixture
def client():
    with Client("onnxruntime") as client:
        yield client


@pytest.fixture
def runs(monkeypatch):
    """The models that have been run."""
    seen, call = [], model.Model.__call__
    monkeypatch.setattr(model.Model, "__call__", lambda self, values: seen.append(self) or call(self, values))
    return seen


@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize("name", sorted(ROWS))
def test_the_op_table_holds_for_all_that_it_takes(name, part, caplog):
    report = check_runner(runners.OnnxRuntimeRunner(), cases_of(name, part))
    assert not report.failed, report
    assert not caplog.messages  # After a failure, the results would be NumPy's.
    assert [reason for case, reason in report.declined.items() if not may_be_declined(case)] == []
    if part == "sample":
        assert bool(report.passed) == (name not in NEVER_TAKEN)


@pytest.mark.models
def test_resnet18_is_one_session_with_pytorchs_logits(client, runs, normal):
    graph, images = capture_resnet18(client), normal(1, 3, SIDE, SIDE)
    with torch.inference_mode():
        expected = torch_resnet18(load_weights())(torch.from_numpy(images))
    for _ in range(2):
        np.testing.assert_allclose(client.run(graph, images), expected, atol=1e-4)
    assert len(runs) == 2
    assert runs[0] is runs[1]


def test_a_nan_survives_a_fused_convolution_and_a_max_pool(client, normal):
    weight, x = normal(16, 16, 3, 3), normal(1, 16, 8, 8)
    x[0, 0, 0, 0] = np.nan
    graph = router.capture(lambda x: ops.max_pool2d(ops.relu(ops.conv2d(x, weight)), 2), x)
    expected = torch.max_pool2d(torch.conv2d(torch.tensor(x), torch.tensor(weight)).relu(), 2)
    np.testing.assert_allclose(client.run(graph, x), expected, atol=1e-4)


@pytest.mark.parametrize("index", [-1, 4])
def test_a_bad_index_spoils_only_what_depends_on_it(client, index):
    table = np.eye(4, dtype=np.float32)
    graph = router.capture(lambda i: (ops.embedding(table, i), i + 1), ir.Spec(1, "i64"))
    rows, following = client.run(graph, [index])
    with pytest.raises(runners.ExecutionError, match=f"test_onnxruntime.py.*index {index} "):
        rows.numpy()
    assert following.tolist() == [index + 1]
    assert client.run(graph, [2])[0].tolist() == [[0, 0, 1, 0]]


def test_a_query_that_the_mask_blinds_needs_no_second_run(client, runs, normal):
    x, hidden = normal(1, 2, 3, 4), np.array([True, False, False])
    result = client.run(router.capture(lambda x: ops.attention(x, x, x, hidden, is_causal=True), x), x).numpy()
    assert not result[:, :, 0].any()
    np.testing.assert_allclose(result[:, :, 1], x[:, :, 1], atol=1e-6)
    assert len(runs) == 1


def test_what_it_declines_goes_elsewhere(client):
    graph = router.capture(lambda x: ops.exp(ops.erf(x)), ir.Spec(2, "f64"))
    assert [row.runner for row in client.explain(graph)] == ["numpy", "onnxruntime"]
    np.testing.assert_allclose(client.run(graph, [0, 99]), [1, np.e])
    with pytest.raises(ir.UnsupportedOpError, match="no Erf for f64"):
        Client("onnxruntime", strict=True).run(graph, [0, 99])


def test_outputs_that_no_node_makes(client):
    graph = router.capture(lambda x: (x, np.ones(1), x * 2, ops.floor(x)), ir.Spec(1, "i64"))
    assert [out.item() for out in client.run(graph, [3])] == [3, 1, 6, 3]


def test_a_subclass_kernel_holds_in_a_replay(dense):
    class Mine(runners.OnnxRuntimeRunner): ...

    Mine.kernel(ir.ReluOpIr)(lambda op, x: np.full_like(x, 4))
    assert Client(Mine()).run(dense.graph, dense.x).tolist() == [[8, 8], [8, 8]]


def test_the_provider_can_be_chosen():
    assert Client("onnxruntime:CPUExecutionProvider").ones(1).exp().item() == pytest.approx(np.e)
    with pytest.raises(ir.OpstreamError, match=r"no provider 'abacus'; it has .*cpu"):
        Client("onnxruntime:abacus")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"provider": 4}, "no provider 4"), ({"threads": "2"}, "threads .* not '2'"), ({"threads": 1.5}, "not 1.5")],
)
def test_an_argument_of_the_wrong_type_is_refused_before_anything_runs(arguments, message):
    with pytest.raises(runners.BadRunnerError, match=message):
        runners.OnnxRuntimeRunner(**arguments)


def _not_built(*arguments, **options):
    raise RuntimeError("planted fault")


def _not_run(self, names, feeds):
    raise RuntimeError("planted fault")


def _misshapen(self, names, feeds):
    return [np.zeros(7, np.float32) for _ in names]


@pytest.mark.parametrize(
    ("method", "fault", "said"),
    [
        ("__init__", _not_built, "could not build its model: planted fault"),
        ("run", _not_run, "could not run its model: planted fault"),
        ("run", _misshapen, "it gave float32[7] for f32[2,2]"),
    ],
)
def test_when_onnx_runtime_fails_it_falls_back_and_warns_once(client, dense, monkeypatch, caplog, method, fault, said):
    client.explain(dense.graph)  # Its kernels are looked up before the fault is planted.
    monkeypatch.setattr(model.onnxruntime.InferenceSession, method, fault)
    for _ in range(2):
        np.testing.assert_array_equal(client.run(dense.graph, dense.x), dense.expected)
    assert all(said in message for message in caplog.messages)
    assert [message.partition(",")[0] for message in caplog.messages] == [
        "a graph of 3 ops runs op by op",
        *(f"{name} runs on numpy" for name in ("linear", "relu", "mul")),
    ]


def test_the_private_list_of_kernels_is_not_read(monkeypatch):
    """Reading it crashes the process with the onnxruntime-gpu wheel."""
    monkeypatch.setattr(kernels, "_answers", {})
    monkeypatch.delattr(model.onnxruntime, "capi")
    (single,), (double,) = (router.capture(ops.erf, ir.Spec(1, dtype)).ops for dtype in ("f32", "f64"))
    assert runners.OnnxRuntimeRunner().declines(single) is None
    assert runners.OnnxRuntimeRunner().declines(double) == "ONNX Runtime has no Erf for f64"
