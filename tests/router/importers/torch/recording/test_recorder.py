"""What a recording holds, and that the program is none the worse for it."""

import copy
import gc
import inspect
import os
import signal
import threading
import tracemalloc
import weakref

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import ir
import router
from ir.unknown import StandIn
from router.importers.torch.recording import position, transcript
from tests import programs


def line():
    return inspect.currentframe().f_back.f_lineno


@pytest.fixture
def model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 4), nn.Sequential(nn.BatchNorm1d(4), nn.ReLU(inplace=True)), nn.Linear(4, 2))


@pytest.fixture
def x():
    return torch.randn(5, 3, generator=torch.Generator().manual_seed(0))


def train(model, x, steps=1):
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(steps):
        optimizer.zero_grad()
        (loss := model(x).square().mean()).backward()
        optimizer.step()
        loss.item()


def labelled(graph):
    return {value.label: value.numpy() for value in graph.stored.values()}


def test_the_program_reads_by_any_means(recorded, x):
    reads = [torch.Tensor.item, float, bool, str, repr, np.asarray, "{:.2f}".format]
    reads += [lambda y: y.tolist(), lambda y: y.numpy(), lambda y: (y.tolist(), y.item())]
    graph = recorded(lambda: [read(x[0, 0] + number) for number, read in enumerate(reads)], "read")
    assert [value.numpy() for value in graph.expected.values()] == [(x[0, 0] + at).item() for at in range(len(reads))]
    assert not graph.stored


def test_modules_keeps_outputs_gradients_and_last_values(recorded, model, x):
    first = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    model[2].bias.requires_grad_(False)
    graph = recorded(lambda: train(model, x))
    for name, tensor in first.items():
        np.testing.assert_array_equal(graph.constants[name].numpy(), tensor.numpy(), strict=True)
    changed = first.keys() - {"2.bias"}
    assert graph.expected.keys() == {"output.0", *changed}
    for name in changed:
        np.testing.assert_array_equal(graph.expected[name].numpy(), model.state_dict()[name].numpy(), strict=True)

    stored = labelled(graph)
    gradients = {f"gradient of {name}": one.grad for name, one in model.named_parameters() if one.requires_grad}
    assert stored.keys() == {*gradients, "output of 0", "output of 1/0", "output of 1/1", "output of 2"}
    for label, gradient in gradients.items():
        np.testing.assert_array_equal(stored[label], gradient.numpy())
    np.testing.assert_array_equal(stored["output of 0"], nn.functional.linear(x, first["0.weight"], first["0.bias"]))
    np.testing.assert_array_equal(stored["output of 1/1"], stored["output of 1/0"].clip(0))
    assert stored["output of 1/0"].min() < 0, "it was stored after the ReLU had overwritten it"


def test_all_keeps_each_ops_result(recorded, x):
    graph = recorded(lambda: x.exp().neg_().sum(), "all")
    stored = [graph.stored[op.outputs[0].id].numpy().tolist() for op in graph.ops]
    assert stored == [x.exp().tolist(), (-x.exp()).tolist(), (-x.exp()).sum().item()]


def test_last_values_outlive_their_model_which_the_recorder_lets_go(recorded, x):
    last = []

    def program():
        train(model := nn.Linear(3, 1), x)
        last.extend([model.weight.detach().clone(), weakref.ref(model.weight)])
        del model
        gc.collect()
        torch.empty(1)
        assert last[1]() is None

    graph = recorded(program)
    assert graph.expected["weight"].numpy().tolist() == last[0].tolist()
    assert {name.partition("@")[0] for name in graph.constants} == {"data", "weight", "bias"}


def test_a_temporary_wrapper_changes_no_scope_and_ends_no_weight(recorded, model, x):
    def program():
        for _ in range(2):
            train(model, x)
            model[1:](model[0](x))

    graph = recorded(program)
    assert [op.origin.scope for op in graph.ops if op.name == "linear"] == ["0", "2"] * 4
    assert graph.expected["2.weight"].numpy().tolist() == model[2].weight.tolist()


def test_a_modules_own_hooks_are_in_its_scope(recorded, model, x):
    model[1][0].register_forward_hook(lambda module, args, output: output.sin())
    graph = recorded(lambda: [model(x), model(x)])
    assert [op.origin.scope for op in graph.ops if op.name in ("sin", "relu")] == ["1/0", "1/1"] * 2
    assert {graph.stored[op.outputs[0].id].label for op in graph.ops if op.name == "sin"} == {"output of 1/0"}
    assert len(model[1][0]._forward_hooks) == 1


def test_parameters_can_be_swapped(recorded, model, x):
    def program():
        train(model, x)
        torch.utils.swap_tensors(model[2].bias, nn.Parameter(torch.ones(2)))
        train(model, x)

    assert router.check(recorded(program)) == {}


def test_scopes_are_those_of_from_torch(recorded):
    model, x = programs.ResNet18(4, 10).eval(), torch.randn(1, 3, 32, 32)
    graphs = recorded(lambda: model(x)), router.from_torch(model, x)
    kinds = ("conv2d", "batch_norm", "relu", "add", "linear")
    found, expected = ([(op.name, op.origin) for op in graph.ops if op.name in kinds] for graph in graphs)
    assert [(name, origin.scope) for name, origin in found] == [(name, origin.scope) for name, origin in expected]
    assert found[0][1] == expected[0][1]
    assert graphs[0].constants.keys() >= graphs[1].constants.keys()


def test_a_backward_op_has_its_forward_ops_scope_and_line(recorded, x):
    class Cube(torch.autograd.Function):
        @staticmethod
        def forward(context, y):
            context.save_for_backward(y)
            return y**3

        @staticmethod
        def backward(context, gradient):
            return gradient * context.saved_tensors[0].abs()

    class Inner(nn.Module):
        def forward(self, y):
            self.line = line()
            y = y.sin()
            return Cube.apply(y)

    model = nn.Sequential(nn.Linear(3, 3), Inner())
    graph = recorded(lambda: train(model, x, 2))
    origins = {name: [op.origin for op in graph.ops if op.name == name] for name in ("sin", "cos", "abs")}
    assert origins["sin"] == origins["cos"] == [ir.Origin("test_recorder.py", model[1].line + 1, "1")] * 2
    assert [(one.backward, one.step) for one in origins["sin"]] == [(False, 1), (False, 2)]
    assert [(one.backward, one.step) for one in origins["cos"]] == [(True, 1), (True, 2)]
    assert [(one.scope, one.backward) for one in origins["abs"]] == [("1", True)] * 2
    assert (graph.ops[-1].origin.backward, graph.ops[-1].origin.step) == (False, 2)


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoints_second_run_is_backward_and_no_new_step(recorded, replayed, model, x, reentrant):
    x.requires_grad_()
    graph = recorded(lambda: (checkpoint(model, x, use_reentrant=reentrant).square().sum().backward(), x.grad.tolist()))
    relus = [(op.origin.scope, op.origin.backward) for op in graph.ops if op.name == "relu"]
    assert (relus, {op.origin.step for op in graph.ops}) == ([("1/1", False), ("1/1", True)], {1})
    np.testing.assert_allclose(replayed(graph)[0], x.grad, atol=1e-5)


def test_a_models_own_method_and_a_second_model_keep_their_paths_apart(recorded, x):
    class Translator(nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder = nn.Sequential(nn.Linear(3, 3))

        def translate(self, y):
            return nn.Softmax(-1)(self.encoder(y))

    teacher, student = Translator(), Translator()
    graph = recorded(lambda: nn.MSELoss()(teacher.translate(x), student.translate(x)))
    assert [op.origin.scope for op in graph.ops if op.name == "linear"] == ["encoder/0", "Translator/encoder/0"]
    assert graph.constants["Translator.encoder.0.bias"].numpy().tolist() == student.encoder[0].bias.tolist()
    assert {op.origin.step for op in graph.ops} == {1}


def test_a_weight_is_stored_once_under_its_name(recorded, x):
    model = nn.Sequential(nn.Linear(3, 3, bias=False), nn.Linear(3, 3, bias=False))
    model[1].weight = model[0].weight
    graph = recorded(lambda: [model(x) for _ in range(3)])
    assert sorted(name.partition("@")[0] for name in graph.constants) == ["0.weight", "data"]
    assert [op.origin.step for op in graph.ops if op.name in ("matmul", "linear")] == [1, 1, 2, 2, 3, 3]
    assert not graph.outputs


def test_random_numbers_are_data(recorded, replayed, x):
    def program():
        torch.manual_seed(0)
        return (nn.functional.dropout(x) + torch.randn(3) + torch.rand_like(x)).tolist()

    graph = recorded(program)
    assert {name.partition("@")[0] for name in graph.constants} == {"data", "bernoulli", "randn", "rand_like"}
    np.testing.assert_allclose(replayed(graph)[0], program(), atol=1e-6)


@pytest.mark.parametrize("values", ["read", "modules"])
def test_a_replay_breaks_ties_as_pytorch_did(recorded, replayed, values):
    experts = torch.randint(3, (200,), generator=torch.Generator().manual_seed(0))

    def program():
        chosen = experts.float().topk(50).indices, torch.arange(200.0).sin().topk(50, sorted=False).indices
        statistics = torch.stack([experts.kthvalue(90).indices, experts.mode().indices])
        return torch.cat([experts.argsort(), *chosen, statistics]).tolist()

    assert replayed(recorded(program, values))[0].tolist() == program()


def test_what_other_processes_send_is_data(recorded, replayed, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)

    def program():
        received = [torch.zeros(2)]
        torch.distributed.all_gather(received, torch.ones(2) * 3)
        (received[0] + 1).tolist()

    try:
        assert replayed(recorded(program))[0].tolist() == [4, 4]
    finally:
        torch.distributed.destroy_process_group()


@torch.library.custom_op("recording_tests::accumulate", mutates_args=["total"])
def accumulate(total: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    total += x
    return x.flip(0)


@pytest.mark.parametrize("runner", ["numpy", "torch", "onnxruntime", "server"])
def test_an_op_without_a_rule_stands_in_with_its_results(recorded, x, runner, request):
    def program():
        q, r = torch.linalg.qr(x * 2)
        total = torch.ones(5, 3)
        return (accumulate(total, q) + total @ r).tolist()

    graph = recorded(program)
    stand_ins = [op for op in graph.ops if isinstance(op, StandIn)]
    assert [op.name for op in stand_ins] == ["aten.linalg_qr", "recording_tests.accumulate"]
    assert stand_ins[0].inputs[0] == graph.ops[0].outputs[0]
    with router.Client(request.getfixturevalue("server").address if runner == "server" else runner) as client:
        np.testing.assert_allclose(client.run(graph).numpy(), program(), atol=1e-5)
    assert ir.loads(ir.dumps(graph)).ops[1].name == "aten.linalg_qr"


@torch.library.custom_op("recording_tests::gram", mutates_args=())
def gram(x: torch.Tensor) -> torch.Tensor:
    return x @ x.mT


def test_pytorchs_fast_paths_and_transforms_give_the_same_bits(recorded, capsys):
    torch.manual_seed(0)
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), 2).eval()
    lazy, x, results = nn.LazyLinear(2), torch.randn(2, 5, 16), []

    def program():
        with torch.no_grad():
            results.append(encoder(x))
            results.append(encoder(x, src_key_padding_mask=torch.arange(5) >= torch.tensor([[5], [3]])))
        results.append(lazy(x))
        results.append(torch.func.vmap(torch.func.grad(lambda row: lazy(row).sin().sum()))(x))
        results.append(torch.func.jvp(lazy, (x,), (x,))[1])
        results.append(torch.linalg.pinv(torch.complex(x[0], x[1])))
        with torch.inference_mode(), torch.autocast("cpu"):
            results.append(torch.einsum("bij,bkj->bik", x, x) + torch.cdist(x, x) + gram(x))
        with torch.no_grad(), torch.autocast("cpu"):
            results.append(encoder(x) + nn.functional.bilinear(x, x, x.new_ones(1, 16, 16)))

    graph = recorded(program)
    program()
    assert [torch.equal(*pair) for pair in zip(results[:8], results[8:], strict=True)] == [True] * 8
    assert capsys.readouterr().err == ""
    assert router.check(graph) == {}


def test_compiled_code_runs_eagerly(recorded, model, x):
    compiled = torch.compile(model, fullgraph=True, backend=lambda *_: pytest.fail("it was compiled"))
    graph = recorded(lambda: compiled(x))
    assert [op.origin.scope for op in graph.ops if op.name == "linear"] == ["0", "2"]


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_exception_leaves_a_whole_file_and_pytorch_as_it_was(tmp_path, model, x, error):
    def fail(*_):
        raise error

    hook, methods = model[2].register_forward_pre_hook(fail), dict(vars(torch.Tensor))
    with pytest.raises(error), router.record_torch(tmp_path / "run.ops"):
        model(x)
    hook.remove()
    data = (tmp_path / "run.ops").read_bytes()
    assert ir.loads(data).ops[-1].origin.scope == "1/1"
    train(model, x)
    assert (dict(vars(torch.Tensor)), (tmp_path / "run.ops").read_bytes()) == (methods, data)
    assert not any(one._post_accumulate_grad_hooks for one in model.parameters())


def test_a_program_that_catches_errors_goes_on_being_recorded(recorded, replayed, model, x, monkeypatch):
    def interrupted(*arguments):
        os.kill(os.getpid(), signal.SIGINT)
        return lower_call(*arguments)

    def program():
        with pytest.raises(RuntimeError, match="shapes"):
            model(x.T)
        y = x + 1
        with monkeypatch.context() as patch:
            patch.setattr(transcript, "lower_call", interrupted)
            with pytest.raises(KeyboardInterrupt):
                y.mul_(2)
        y.exp().tolist()

    lower_call, handler = transcript.lower_call, signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        graph = recorded(program)
    finally:
        signal.signal(signal.SIGINT, handler)
    np.testing.assert_allclose(replayed(graph)[0], (2 * x + 2).exp(), rtol=1e-6)
    assert {op.origin.scope for op in graph.ops} == {""}


@pytest.mark.parametrize("max_size", [1, 2000, 5000, "20K"])
def test_at_the_maximum_size_it_stops_with_a_whole_file(recorded, model, x, max_size, capsys, tmp_path):
    plain = copy.deepcopy(model)
    graph = recorded(lambda: train(model, x, 20), max_size=max_size)
    train(plain, x, 20)
    assert torch.equal(model[0].weight, plain[0].weight)
    (message,) = capsys.readouterr().err.splitlines()
    assert "run.ops has stopped: it has reached its maximum size" in message
    assert (tmp_path / "run.ops").stat().st_size <= {1: 48, "20K": 20480}.get(max_size, max_size)
    assert bool(graph.ops) == (max_size != 1)


def test_a_fault_of_the_recorder_does_not_stop_the_program(recorded, x, capsys, monkeypatch):
    results = []

    def program():
        x.exp().tolist()
        monkeypatch.setattr(transcript, "lower_call", lambda *_: 1 / 0)
        results.append(x + 1)

    assert [op.name for op in recorded(program).ops] == ["exp"]
    assert torch.equal(results[0], x + 1)
    assert "ZeroDivisionError" in capsys.readouterr().err


def test_other_threads_and_forked_workers_are_left_out(recorded, model, x):
    def program():
        thread = threading.Thread(target=lambda: model(x).tolist())
        thread.start()
        thread.join()
        for batch in torch.utils.data.DataLoader(x, 5, num_workers=1, multiprocessing_context="fork"):
            batch.sum().item()

    graph = recorded(program)
    assert [op.name for op in graph.ops] == ["sum"]
    assert router.check(graph) == {}


def test_memory_stays_flat(tmp_path, model, x, monkeypatch):
    monkeypatch.setattr(position, "_NODES", 100)
    with router.record_torch(tmp_path / "run.ops"):
        train(model, x, 30)
        tracemalloc.start()
        train(model, x, 150)
        gc.collect()
        held = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
    assert held < 1 << 20


def test_misuse_is_refused(tmp_path):
    path = tmp_path / "run.ops"
    for arguments, problem in [((path, "every"), "'read', 'modules' or 'all'"), ((tmp_path,), "cannot record to")]:
        with pytest.raises(ir.OpstreamError, match=problem), router.record_torch(*arguments):
            pass
    with router.record_torch(path):
        with pytest.raises(ir.OpstreamError, match="recorded already"), router.record_torch(path):
            pass
        torch.ones(1).tolist()
    assert len(ir.load(path).outputs) == 1
