"""Real entry points, in a distribution that only other processes have on their path."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

import ir
from router import Client
from tests.servers import ROOT

PLUGIN = """
import attrs, ir, router, runners

@attrs.frozen
class TimesOpIr(ir.OpIr):
    x: ir.TensorIr
    factor: float
    out: ir.Output

    @classmethod
    def create(cls, x, factor, new):
        return cls(x, float(factor), ir.TensorIr(new(), x.shape, x.dtype))

runners.NumpyRunner.kernel(TimesOpIr)(lambda op, x: x * op.factor)

@attrs.frozen
class SquareOpIr(ir.OpIr):
    x: ir.TensorIr
    out: ir.Output

    @classmethod
    def create(cls, x, new):
        return cls(x, ir.TensorIr(new(), x.shape, x.dtype))

ir.decomposition(SquareOpIr)(lambda build, op: build(ir.MulOpIr, op.x, op.x))
router.gradient_rule(TimesOpIr)(lambda op, grad, out, x: grad * op.factor)

class Small(runners.Runner):
    def __init__(self, label="small"):
        self.label = label

    name = property(lambda self: self.label)

    def declines(self, op):
        return "no f64" if op.outputs[0].dtype == "f64" else super().declines(op)

Small.kernel(ir.AddOpIr)(lambda op, a, b: a + b)
Small.kernel(ir.MatmulOpIr)(lambda op, a, b: a @ b)

class Moody(runners.Runner):
    def declines(self, op):
        raise KeyError("planted")
"""
ENTRY_POINTS = """
[opstream.runners]
small = acme:Small
moody = acme:Moody
broken = acme_absent:Runner
odd = builtins:dict
[opstream.ops]
broken = acme_absent
times = acme
"""
CAPTURE = """
import acme, ir, router, sys
times = lambda x: x.client.register(acme.TimesOpIr.create(x.ir, 3, x.client.create_empty_handle))[0]
router.capture(lambda x: times(x) + 1, ir.Spec(2)).save("times.ops")
square = lambda x: x.client.register(acme.SquareOpIr.create(x.ir, x.client.create_empty_handle))[0]
router.capture(lambda x: square(times(x)).sum(), ir.Spec(2)).save("square.ops")
"""
DIFFERENTIATE = """
import ir, router
graph, client = ir.load("square.ops"), router.Client()
value, gradient = router.value_and_grad(lambda x: client.run(graph, x))(client.tensor([1, 2], "f32"))
print(value.item(), gradient.tolist())
"""
WITHOUT_EXTRAS = """
import sys
sys.modules.update(dict.fromkeys(["torch", "numba", "onnx", "onnxruntime"]))
from router.cli import main
main()
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    (folder / "acme.py").write_text(PLUGIN)
    (info := folder / "acme-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: acme\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(ENTRY_POINTS)
    np.save(folder / "x.npy", np.array([1, 2], np.float32))
    assert python(folder, "-c", CAPTURE).stderr == ""
    return folder


def python(site, *arguments):
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(site), str(ROOT)])}
    return subprocess.run([sys.executable, *arguments], cwd=site, env=env, capture_output=True, text=True, timeout=60)


def replay(site, *arguments):
    return python(site, "-m", "router", "replay", "times.ops", "--input", "x.npy", *arguments)


def test_an_op_and_a_runner_are_found_past_a_broken_plugin(site):
    result = replay(site, "--route", "add=small:mine", "--route", "times=small", "--json")
    output = json.loads(result.stdout)["outputs"][0]
    assert (output["min"], output["max"]) == (4, 7)
    assert "the op plugin 'broken' cannot be loaded" in result.stderr
    assert "times runs on numpy" in result.stderr


def test_a_plugin_brings_its_decompositions_and_gradient_rules(site):
    result = python(site, "-c", DIFFERENTIATE)
    assert result.stdout == "45.0 [18.0, 36.0]\n", result.stderr


def test_the_strict_flag_forbids_fallback(site):
    result = replay(site, "--runner", "small:mine", "--strict")
    assert result.returncode == 2
    assert "mine declines: it has no kernel" in result.stderr


def test_a_file_whose_op_is_not_installed_is_shown_and_saved_and_replay_names_the_op(site, client):
    graph = ir.load(site / "times.ops")
    assert "times(x, factor=3.0)" in str(graph)
    assert ir.dumps(graph) == (site / "times.ops").read_bytes()
    assert [row.runner for row in client.explain(graph)] == [None, "numpy"]
    with pytest.raises(ir.UnsupportedOpError, match=r"times.*not installed"):
        client.run(graph, np.ones(2, np.float32))


def test_an_op_that_only_a_server_has_runs_there(site, serve, server):
    graph, x = ir.load(site / "times.ops"), np.ones(2, np.float32)
    equipped = serve("--route", "add=small", env={"PYTHONPATH": str(site)})
    with Client(routes={lambda op: op.name == "times": equipped.address}) as client:
        assert client.run(graph, x).tolist() == [4, 4]
    with Client(server.address) as client, pytest.raises(ir.UnsupportedOpError, match=r"times.*not installed"):
        client.run(graph, x).numpy()


def test_the_support_table_needs_no_extra_and_survives_broken_plugins(site):
    result = python(site, "-c", WITHOUT_EXTRAS, "runners", "--ops", "--json")
    found = {runner["name"]: runner for runner in json.loads(result.stdout)["runners"]}
    assert {name for name, runner in found.items() if runner["available"]} == {"numpy", "small"}
    assert 'pip install ".[torch]"' in found["torch"]["problem"]
    assert "acme_absent" in found["broken"]["problem"]
    assert "not a runners.Runner" in found["odd"]["problem"]
    assert "planted" in found["moody"]["problem"]
    small = found["small"]["ops"]
    assert [small[op]["dtypes"]["f32"] for op in ("add", "linear", "sin")] == ["native", "decomposed", "declined"]
    assert (small["add"]["dtypes"]["f64"], small["add"]["reasons"]) == ("declined", ["no f64"])
