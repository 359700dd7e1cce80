import subprocess
import sys

import pytest
import torch
from torch import nn

import ir
import router
import runners
from router.importers.torch.backend_state import BackendState
from router.importers.torch.compiling.copies import SETTLING_CALLS
from runners.commands import Define, Upload
from runners.session import SessionWrapper
from tests.models import MODELS, noise, untrained
from tests.router.importers.torch.compiling.tools import compiled, stored_bytes


@pytest.fixture(autouse=True)
def inference():
    with torch.no_grad():
        yield


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv1d(2, 4, 3), nn.BatchNorm1d(4), nn.ReLU())
        self.head = nn.Linear(4, 3)

    def forward(self, x):
        return self.head(self.body(x).mean(2))


class Branching(Net):
    def forward(self, x):
        hidden = self.body(x).mean(2)
        return self.head(hidden if x.sum() > 0 else -hidden)


class Watched(runners.NumpyRunner):
    """Notes the shape of each upload, and counts the graphs that it prepares."""

    def __init__(self):
        super().__init__()
        self.uploads, self.graphs = [], 0

    def open(self, *args, **kwargs):
        runner, uploads = self, self.uploads

        class Watching(SessionWrapper):
            def submit(self, batch, *, more=False):
                uploads.extend(command.tensor.shape for command in batch.commands if isinstance(command, Upload))
                runner.graphs += sum(isinstance(command, Define) for command in batch.commands)
                self.inner.submit(batch, more=more)

        return Watching(super().open(*args, **kwargs))


@pytest.fixture
def net():
    return untrained(Net)


X = noise(5, 2, 8)


def test_pytorch_finds_the_backend_without_an_import_and_the_recording_is_whole_at_exit(tmp_path):
    program = """
import torch
double = torch.compile(lambda x: x * 2, backend="opstream", options={"record": "run.ops"})
print(double(torch.ones(2)).tolist())
"""
    result = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert result.stdout == "[2.0, 2.0]\n"
    assert [op.name for op in ir.load(tmp_path / "run.ops").ops] == ["mul"]


@pytest.mark.parametrize("runner", ["numpy", "torch", "onnxruntime"])
def test_a_model_runs_on_a_local_runner(net, runner):
    torch.testing.assert_close(compiled(net, runner=runner)(X), net(X))


def test_a_model_runs_on_a_server_and_fails_without_it(net, serve):
    server = serve()
    model = compiled(net, runner=runners.RemoteRunner(server.address, timeout=1))
    torch.testing.assert_close(model(X), net(X))
    server.kill()
    with pytest.raises(ir.OpstreamError, match=str(server.port)):
        model(X)


def test_a_reset_gives_a_new_client_while_a_result_holds_the_old_one(net):
    with torch.enable_grad():
        result = compiled(net)(X)
    old = BackendState.of({})
    torch.compiler.reset()
    assert BackendState.of({}) is not old
    assert torch.autograd.grad(result, net.head.bias, torch.ones(5, 3))[0].tolist() == [5, 5, 5]


def test_weights_that_a_server_refused_are_sent_again(serve):
    server, layer, x = serve("--max-memory", "32M"), nn.Linear(1024, 1024).eval(), torch.ones(1, 1024)
    model = compiled(layer, runner=server.address)
    with server.client() as other:
        _held = [other.zeros((1 << 20,), "u8") for _ in range(29)]
        other.sync()
        with pytest.raises(runners.RemoteError, match="memory"):
            model(x)
    torch.testing.assert_close(model(x), layer(x))


def test_routes_pick_ops_by_module_path(net, server):
    head = Watched()
    torch.testing.assert_close(compiled(net, runner=server.address, routes={"scope:head": head})(X), net(X))
    assert sorted(head.uploads) == [(3,), (3, 4), (5, 4)]


def test_layers_with_graph_breaks_keep_their_paths(tmp_path):
    class Pair(nn.Module):
        def __init__(self):
            super().__init__()
            self.left, self.right = Branching(), Branching()

        def forward(self, x):
            return self.left(x) - self.right(x)

    pair = untrained(Pair)
    torch.testing.assert_close(compiled(pair, record=tmp_path / "run.ops")(X), pair(X))
    graph = ir.load(tmp_path / "run.ops")
    scopes = [op.origin.scope for op in graph.ops if op.name in ("conv1d", "mean", "linear")]
    assert scopes == ["left/body/0", "left", "left/head", "right/body/0", "right", "right/head"]
    assert dict(pair.named_parameters()).keys() <= graph.constants.keys()


def test_the_recording_is_whole_after_each_call(tmp_path):
    net, path = untrained(Branching), tmp_path / "run.ops"
    model = compiled(net, record=path)
    for calls, x in enumerate([X.abs(), -X.abs()], 1):
        model(x)
        graph = ir.load(path)
        assert [op.origin.scope for op in graph.ops if op.name in ("conv1d", "linear")] == ["body/0", "head"] * calls
        assert {op.origin.file for op in graph.ops} == {"test_backend.py"}
        assert dict(net.named_parameters()).keys() <= graph.constants.keys()
        *_, last = router.Client().run(graph).values()
        torch.testing.assert_close(torch.from_numpy(last.numpy()), net(x))


@pytest.mark.parametrize(
    "change",
    [
        lambda head: head.weight.mul_(2),
        lambda head: head.weight.data.mul_(2),
        lambda head: head.weight.detach().numpy().fill(3),
        lambda head: setattr(head, "weight", nn.Parameter(noise(3, 4))),
        lambda head: head.load_state_dict({"weight": noise(3, 4)}, strict=False),
    ],
    ids=["in place", "data", "numpy", "replaced", "loaded"],
)
def test_a_weight_is_uploaded_once_and_again_when_it_changes(net, change):
    runner = Watched()
    model = compiled(net, runner=runner)
    model(X)
    runner.uploads.clear()
    model(X)
    assert runner.uploads == [X.shape]

    runner.uploads.clear()
    change(net.head)
    torch.testing.assert_close(model(X), net(X))
    assert sorted(runner.uploads) == [net.head.weight.shape, X.shape]


def test_old_weights_leave_the_runner(net):
    runner = Watched()
    model, held = compiled(net, runner=runner), set()
    for _ in range(3):
        net.head.weight.add_(1)
        model(X)
        held.add(stored_bytes(BackendState.of({"runner": runner}).client))
    assert len(held) == 1


@pytest.mark.parametrize("dynamic", [None, True])
def test_other_shapes_share_the_weights(net, dynamic):
    runner = Watched()
    model = compiled(net, dynamic, runner=runner)
    for x in (X, noise(3, 2, 8), noise(7, 2, 9), X):
        torch.testing.assert_close(model(x), net(x))
    assert runner.uploads.count((4, 2, 3)) == 1


def test_numbers_may_change_between_calls():
    def function(x, scale, count):
        return x[:count] * scale, x.shape[0] + count

    model = compiled(function)
    for arguments in [
        (X, 0.5, 2),
        (X, 1.5, 3),
        (X[:4], 2.5, 4),
        (X, -1.0, -2),
        (X, 0.0, 0),
        (X, 2.0, 1 << 40),
    ]:
        torch.testing.assert_close(model(*arguments), function(*arguments))


def test_modules_of_one_class_keep_their_own_weights(net):
    other, runner = Net().eval(), Watched()
    for module in (net, other, net, other):
        torch.testing.assert_close(compiled(module, runner=runner)(X), module(X))
    assert runner.uploads.count((4, 2, 3)) == 2


def test_changes_in_place_reach_inputs_and_buffers():
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", torch.zeros(()))

        def forward(self, x):
            self.calls += 1
            return x.add_(self.calls), x * 2

    counter, x = Counter(), torch.zeros(2)
    model = compiled(counter)
    model(x)
    same, doubled = model(x)
    assert same is x
    assert (counter.calls.item(), x.tolist(), doubled.tolist()) == (2, [3, 3], [6, 6])


def test_the_fused_layers_of_torch_nn_match():
    class Layers(nn.Module):
        def __init__(self):
            super().__init__()
            self.attention = nn.MultiheadAttention(8, 2, batch_first=True)
            self.post = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
            self.pre = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True, norm_first=True)
            for parameter in self.parameters():
                parameter.normal_(0, 0.3)

        def forward(self, x, padding, later):
            return (
                (self.attention(x, x, x, padding), self.attention(x, x, x, attn_mask=later, need_weights=False)),
                (self.post(x), self.post(x, later), self.post(x, None, padding), self.pre(x, later, padding)),
            )

    layers, places = untrained(Layers), torch.arange(5)
    inputs = noise(2, 5, 8), places >= torch.tensor([[5], [3]]), places > places[:, None]
    torch.testing.assert_close(torch.compile(layers, backend="opstream", fullgraph=True)(*inputs), layers(*inputs))


def test_a_result_has_pytorchs_layout():
    assert compiled(lambda x: (x + 1).permute(2, 0, 1))(X).stride() == (1, 16, 8)


def test_a_decomposed_op_keeps_its_layout():
    def function(x):
        return torch.baddbmm(x.mT, x.mT, x @ x.mT).view(-1)

    torch.testing.assert_close(compiled(function)(X), function(X))


def test_a_complex_result_may_be_empty():
    z = torch.ones(0, 3, dtype=torch.cfloat)
    torch.testing.assert_close(compiled(lambda z: z * 2)(z), z)


def test_a_buffer_that_is_assigned_on_every_call_is_not_prepared_on_every_call():
    class Cell(nn.Linear):
        def forward(self, x):
            self.hidden = (super().forward(x) + self.hidden).tanh()
            return self.hidden

    ours, theirs = (untrained(lambda: Cell(8, 8)) for _ in range(2))
    for cell in (ours, theirs):
        cell.register_buffer("hidden", torch.zeros_like(X))
    runner = Watched()
    model = compiled(ours, runner=runner)
    for _ in range(SETTLING_CALLS + 4):
        torch.testing.assert_close(model(X), theirs(X))
    assert runner.graphs == 2


def test_a_call_runs_in_any_gradient_mode(net):
    model = compiled(net)
    for mode in (torch.inference_mode, torch.enable_grad, torch.no_grad):
        with mode():
            found, expected = model(X), net(X)
        torch.testing.assert_close(found, expected)
        assert found.requires_grad == expected.requires_grad


def test_frozen_sees_only_the_changes_that_pytorch_counts(net):
    model = compiled(net, frozen=True)
    before = model(X)
    net.head.bias.data += 1
    assert model(X).equal(before)
    net.head.bias += 1
    torch.testing.assert_close(model(X), before + 2)


def test_a_weight_that_has_changed_becomes_a_constant_again(net):
    runner = Watched()
    model = compiled(net, runner=runner)
    for _ in range(2):
        net.head.weight.data.mul_(2)
        runner.uploads.clear()
        for _ in range(SETTLING_CALLS + 2):
            torch.testing.assert_close(model(X), net(X))
        assert runner.uploads.count(net.head.weight.shape) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"options": {"runer": "numpy"}}, "no option 'runer'; it takes runner, routes"),
        ({"options": {"strict": "no"}}, "'strict' is True or False, not 'no'"),
        ({"mode": "max-autotune"}, "takes options, and no mode"),
    ],
)
def test_a_bad_option_is_named(net, arguments, message):
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match=message):
        torch.compile(net, backend="opstream", **arguments)(X)


@pytest.mark.models
def test_minilm_runs_on_a_server(server):
    module, inputs = MODELS["minilm"]()
    found, expected = compiled(module, runner=server.address)(**inputs), module(**inputs)
    assert type(found) is type(expected)
    torch.testing.assert_close(dict(found), dict(expected), rtol=0, atol=1e-4)
