"""What `from_torch` makes of arguments, results and weights, and what it refuses."""

import dataclasses
import inspect
import math
import sys
import tracemalloc

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

import ir
import router
from tests.models import noise, untrained

X = noise(2, 4)

ITS_CHECK = "\n.*check_errors.*" if torch.__version__ >= "2.13" else ""  # Earlier traces leave that op out.


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(5, 4)
        self.blocks = nn.ModuleList([nn.Linear(4, 4)])
        self.head = nn.Linear(4, 5, bias=False)
        self.head.weight = self.words.weight
        self.temperature = nn.Parameter(torch.tensor(0.5))

    def forward(self, tokens):
        return self.head(self.blocks[0](self.words(tokens))) * self.temperature.exp()


def test_parameters_keep_their_names_and_ops_their_places(agrees):
    module = untrained(Tied)
    graph = agrees(module, torch.tensor([[4, 0]]))

    assert list(graph.inputs) == ["tokens"]
    assert graph.constants.keys() == {"words.weight", "blocks.0.weight", "blocks.0.bias", "temperature"}
    np.testing.assert_array_equal(graph.constants["blocks.0.weight"], module.blocks[0].weight.detach())
    line = inspect.getsourcelines(Tied.forward)[1] + 1
    linears = [op.origin for op in graph.ops if op.name == "linear"]
    assert linears == [ir.Origin("test_module.py", line, scope) for scope in ("blocks/0", "head")]


def test_a_state_dict_fits_the_constants(client):
    first, second = (nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 3)) for _ in range(2))
    graph = router.with_constants(router.from_torch(first, X), second.state_dict())
    np.testing.assert_allclose(client.run(graph, X).numpy(), second(X).detach(), atol=1e-6)


def test_numpy_keeps_no_transposed_copy_of_a_weight(client):
    x = noise(1, 1024)
    graph = router.from_torch(nn.Linear(1024, 1024), x)
    tracemalloc.start()
    try:
        client.run(graph, x).numpy()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < graph.constants["weight"].ir.nbytes / 4


def test_onnx_runtime_folds_an_exported_transpose(tmp_path):
    model = router.to_onnx(router.from_torch(nn.Linear(4, 3, bias=False), X))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(tmp_path / "folded.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    folded = onnx.load(tmp_path / "folded.onnx").graph
    assert [node.op_type for node in folded.node] == ["MatMul"]
    assert [list(weight.dims) for weight in folded.initializer] == [[4, 3]]


def test_the_graph_has_a_copy_of_the_weights():
    module = nn.LayerNorm(4)
    graph = router.from_torch(module, X)
    module.weight.data.zero_()
    assert graph.constants["weight"].numpy().tolist() == [1] * 4


def test_arguments_and_results_nest(client):
    @dataclasses.dataclass
    class Result:
        total: torch.Tensor
        rest: tuple

    class Nested(nn.Module):
        def forward(self, x, pair, mask=None, *, scale, named):
            return Result(x * scale + named["shift"], (pair[0] - pair[1], None))

    a, b = np.array([1.0, 2]), np.array([5.0, 3])
    graph = router.from_torch(Nested(), a, (a, a), named={"shift": torch.from_numpy(a)}, scale=10)

    assert list(graph.inputs) == ["x", "pair.0", "pair.1", "named.shift"]
    result = client.run(graph, a, pair=(b, a), named={"shift": b})
    assert type(result) is dict
    assert (result["total"].tolist(), result["rest"][0].tolist(), result["rest"][1]) == ([15, 23], [4, 1], None)


def test_work_on_constants_and_repeats_is_gone(agrees):
    def function(x):
        mask = torch.arange(4)[None] < torch.arange(2)[:, None] + 2
        rows = x[torch.arange(2)[:, None], torch.arange(4)].contiguous().float().view(8).view(4, 2).view(2, 4)
        return (rows.exp() + x.exp()).where(mask, 0).max(1).values, x * 0.0, 1 / (x * -0.0)

    names = [op.name for op in agrees(function, X).ops]
    assert names[:4] == ["exp", "add", "where", "max"]
    assert names[4:7] == ["mul", "mul", "reciprocal"]


@pytest.mark.parametrize(("cubic", "whole"), [(0.044715, True), (0.04, False)])
def test_a_gelu_that_is_spelled_out_becomes_one_op(agrees, cubic, whole):
    graph = agrees(lambda x: 0.5 * x * (1.0 + torch.tanh(math.sqrt(2 / math.pi) * (x + cubic * x.pow(3.0)))), X)
    assert ([op.name for op in graph.ops] == ["gelu"]) is whole


def test_all_unknown_ops_are_listed_with_their_places():
    class Odd(nn.Module):
        def forward(self, x):
            first = x.lgamma().relu()
            return first + first.digamma() + x.lgamma()

    with pytest.raises(ir.UnsupportedOpError) as caught:
        router.from_torch(nn.Sequential(nn.ReLU(), Odd()), X)

    line = inspect.getsourcelines(Odd.forward)[1] + 1
    assert str(caught.value).splitlines()[1:] == [
        f"  aten.lgamma.default: unknown op (at 1  test_module.py:{line}, 1  test_module.py:{line + 1})",
        f"  aten.digamma.default: unknown op (at 1  test_module.py:{line + 1})",
    ]


@pytest.mark.parametrize(
    ("module", "error", "cause"),
    [
        (lambda x: x.char().clamp(max=300), ir.UnsupportedOpError, "300 does not fit i8"),
        (lambda x: torch.full_like(x.int(), torch.inf), ir.UnsupportedOpError, "inf does not fit i32"),
        (lambda x: x.char().masked_fill(x > 0, 300), ir.OpstreamError, "overflow|300 does not fit i8"),
        (lambda x: setattr(x, "data", x * 2), router.CaptureError, r"\.data\.copy_"),
        (lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)), ir.UnsupportedOpError, "control flow"),
        (lambda x: x * x.equal(x), router.CaptureError, r"data-dependent.*at test_module.py:\d+"),
        (lambda x: x[:, :2].inverse(), ir.UnsupportedOpError, f"linalg_inv_ex.*{ITS_CHECK}unknown op"),
        (lambda x: torch.fft.fft(x), ir.UnsupportedOpError, "view_as_real"),
        (lambda x: x[:, [4]], ir.UnsupportedOpError, "out of range"),
        (lambda x: x if x.sum() > 0 else -x, router.CaptureError, "cannot trace.*data-dependent"),
        (nn.Linear(3, 2), router.CaptureError, "cannot trace Linear"),
        (lambda x: "text", router.CaptureError, "returns a str"),
    ],
)
def test_what_a_graph_cannot_hold_is_refused(module, error, cause, as_module):
    with pytest.raises(error, match=cause):
        router.from_torch(module if isinstance(module, nn.Module) else as_module(module), X)


def test_a_refused_branch_prints_only_what_the_model_does(as_module, capfd):
    def branch(x):
        print("mine", file=sys.stderr)
        return x if x.sum() > 0 else -x

    with pytest.raises(router.CaptureError, match="data-dependent"):
        router.from_torch(as_module(branch), X)
    assert capfd.readouterr() == ("", "mine\n")


def test_wrong_arguments_are_named():
    with pytest.raises(router.CaptureError, match="not a function"):
        router.from_torch(lambda x: x, X)
    with pytest.raises(router.CaptureError, match="do not fit forward"):
        router.from_torch(nn.ReLU(), image=X)
    with pytest.raises(router.CaptureError, match=r"'input'.*real numbers"):
        router.from_torch(nn.Identity(), np.array(["text"]))
    with pytest.raises(router.CaptureError, match=r"'input'.*sparse"):
        router.from_torch(nn.Identity(), X.to_sparse())
    with pytest.raises(router.CaptureError, match=r"'input'.*complex64"):
        router.from_torch(nn.Identity(), X.cfloat())


def test_an_index_out_of_range_fails_at_the_replay(client, as_module):
    first = np.array([0])
    graph = router.from_torch(as_module(lambda x, row, column: x[row, column]), X, first, first)
    with pytest.raises(ir.OpstreamError, match="index"):
        client.run(graph, X, first, np.array([4])).numpy()


@pytest.mark.parametrize("layer", [nn.Embedding, nn.EmbeddingBag])
def test_an_embedding_with_a_max_norm_has_its_weight_as_state(layer, client):
    module, words = layer.from_pretrained(X + 1, freeze=False, max_norm=0.5), torch.tensor([[1, 1]])
    step = router.stateful(router.from_torch(module, words), client)
    np.testing.assert_allclose(step(words).numpy(), module(words).detach(), rtol=1e-5)
    np.testing.assert_allclose(step.state["weight"].numpy(), module.weight.detach(), rtol=1e-5)


def test_writes_that_only_autograd_forbids_are_imported(agrees):
    outside = nn.Linear(4, 4)

    class Gated(nn.Linear):
        def forward(self, x):
            halves = [part.chunk(2, 1) for part in (super().forward(x), outside(x))]
            return [first.mul_(second) for first, second in halves]

    agrees(Gated(4, 4), X)
