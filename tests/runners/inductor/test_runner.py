import os
import subprocess
import sys

import numpy as np
import pytest
import torch

import ir
import router
from benchmarks import gpu as benchmark
from router import Client, ops
from runners import InductorRunner
from runners.inductor import runner as inductor_runner
from tests.gpus import DEVICES

SMALL = {"num_hidden_layers": 2, "hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4}
MODELS = [
    benchmark.Row("resnet", "resnet", (2, 3, 32, 32), {"depths": [1, 1], "hidden_sizes": [32, 64]}),
    benchmark.Row("bert", "bert", (2, 12), {**SMALL, "vocab_size": 100}),
    benchmark.Row(
        "llama", "llama", (1, 24), {**SMALL, "vocab_size": 100, "num_key_value_heads": 2, "use_cache": False}
    ),
]


@pytest.fixture
def compiled(monkeypatch):
    """A function for each graph that has been compiled."""
    functions, compile_function = [], inductor_runner.compile_function

    def noted(*arguments):
        functions.append(compile_function(*arguments))
        return functions[-1]

    monkeypatch.setattr(inductor_runner, "compile_function", noted)
    return functions


@pytest.mark.parametrize("device", DEVICES)
def test_casts_and_half_precision_ops_round(device, compiled):
    def function(x):
        half = x.cast("f16")
        return x.cast("bf16").cast("f32") + 1, (half * 40000 / 40000).cast("f32"), (half + 2048 - 2048).cast("f32")

    x = np.array([1 + 2**-10, 3] * 20, np.float32)
    with Client(f"inductor:{device}") as client:
        found = [out.tolist() for out in client.run(router.capture(function, x), x)]
    assert found == [[2, 4] * 20, [1 + 2**-10, np.inf] * 20, [2, 4] * 20]
    assert len(compiled) == 1


@pytest.mark.usefixtures("no_fallback")
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("row", MODELS, ids=lambda row: row.name)
def test_a_whole_model(row, device, compiled):
    model, x = row.build("cpu")
    model, x = model.float(), x.float() if x.is_floating_point() else x
    graph = router.from_torch(model, x)
    with Client(f"inductor:{device}") as client:
        for given in (x, x.flip(-1), x.mT.contiguous().mT, x.roll(1, -1)):
            torch.testing.assert_close(client.run(graph, given).torch().cpu(), model(given), rtol=0, atol=1e-4)
    assert len(compiled) == 1


@pytest.mark.usefixtures("no_fallback")
def test_a_training_step(normal):
    x, weight, labels = normal(8, 5), normal(5, 3), np.arange(8) % 3
    theirs = torch.tensor(weight, requires_grad=True)
    torch.nn.functional.cross_entropy(torch.tensor(x).tanh() @ theirs, torch.tensor(labels)).backward()
    with Client("inductor") as client:
        step = router.jit(router.grad(lambda w, x, labels: ops.cross_entropy(x.tanh() @ w, labels)), client=client)
        np.testing.assert_allclose(step(weight, x, labels), theirs.grad, atol=1e-6)


@pytest.mark.usefixtures("no_fallback")
@pytest.mark.parametrize("device", DEVICES)
def test_integer_products_wrap_around(device):
    def hashed(start, arange):
        return (arange(21) + start) * -7046029254386353131 // 2**40

    with Client(f"inductor:{device}") as client:
        graph = router.capture(lambda start: hashed(start, client.arange), 5)
        assert client.run(graph, 5).tolist() == hashed(5, np.arange).tolist()


@pytest.mark.usefixtures("no_fallback")
@pytest.mark.parametrize("device", DEVICES)
def test_a_quotient_is_correctly_rounded(device):
    x = np.arange(1, 200, dtype=np.float32) * 41
    with Client(f"inductor:{device}") as client:
        found = client.run(router.capture(lambda x, y: (x / 41, x / y), x, x), x, x[::-1])
        assert [out.tolist() for out in found] == [list(range(1, 200)), (x / x[::-1]).tolist()]


@pytest.mark.usefixtures("no_fallback")
@pytest.mark.parametrize("device", DEVICES)
def test_extremes_of_bytes_that_all_have_one_sign(device):
    positive = np.random.default_rng(0).integers(1, 120, (20, 40), np.int8)
    arrays = positive, -positive, positive.astype(np.uint8), positive > 0

    def extremes(module, *arrays):
        return [getattr(module, name)(x, 1) for x in arrays for name in ("max", "min", "argmax", "argmin")]

    with Client(f"inductor:{device}") as client:
        found = client.run(router.capture(lambda *arrays: extremes(ops, *arrays), *arrays), *arrays)
        assert [out.tolist() for out in found] == [out.tolist() for out in extremes(np, *arrays)]


FORK = """
import os, router
from runners.torch.capturing import EXCLUSIVE

EXCLUSIVE.lock.acquire()
if os.fork():
    os.wait()
else:
    print(router.Client("inductor").run(router.capture(lambda x: x * 2 + 1, 1.0), 3.0).item())
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_during_a_compilation_runs_uncompiled():
    result = subprocess.run([sys.executable, "-c", FORK], capture_output=True, text=True, timeout=120)
    assert result.stdout == "7.0\n"
    assert "forked while another thread was compiling" in result.stderr


def test_without_a_compiler_it_says_so_and_runs(tmp_path):
    code = "import router; print(router.Client('inductor').run(router.capture(lambda x: x * 2 + 1, 1.0), 3.0).item())"
    settings = {"CXX": str(tmp_path / "none"), "TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
    result = subprocess.run([sys.executable, "-c", code], env=os.environ | settings, capture_output=True, text=True)
    assert result.stdout == "7.0\n"
    assert "Inductor failed, so a graph runs uncompiled" in result.stderr
    assert "C++ compiler" in result.stderr


def test_a_users_kernel_runs_at_each_replay(caplog, compiled):
    class Mine(InductorRunner): ...

    calls = []
    Mine.kernel(ir.ExpOpIr)(lambda op, x: calls.append(op) or x + len(calls))
    with Client(Mine()) as client:
        graph = router.capture(lambda x: x.exp() * 2, 1.0)
        assert [client.run(graph, 0.0).item() for _ in range(3)] == [2, 4, 6]
    assert "cannot trace the kernel of exp" in caplog.text
    assert not compiled


def test_compare_names_a_fusion_that_is_wrong(monkeypatch, normal):
    def fusing_badly(function, examples):
        def run(*values):
            with torch.profiler.profile() as profile:
                results = function(*values)
            names = {event.key for event in profile.key_averages()}
            return [result * 1.01 for result in results] if names >= {"aten::exp", "aten::tanh"} else results

        return run

    x = normal(4, 6)
    graph = router.capture(lambda x: (x.sin() + 1).exp().tanh() * 3, x)
    assert router.compare(graph, runners=("numpy", "inductor")).ok
    monkeypatch.setattr(inductor_runner, "compile_function", fusing_badly)
    report = router.compare(graph, runners=("numpy", "inductor"))
    assert [graph.ops[index].name for index in report.first.indices] == ["exp", "tanh"]
    assert report.first.cause.startswith("inductor runs each op well alone")
