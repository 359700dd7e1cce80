"""Whole random graphs, replayed on each local runner and exported to ONNX Runtime, against live ops on NumPy."""

import numpy as np
import onnx
import onnxruntime
import pytest

import ir
import router
import runners
from ir.passes.liveness import without_dead_ops
from router import Client
from tests.random_graphs import STEPS, Program

RUNNERS = ["numpy", "numba:2", "torch", "onnxruntime"]


class Sample:
    """The graph that `build` makes of a seed's program, its inputs, and the results of its live ops."""

    def __init__(self, seed, build):
        client = Client("numpy")  # It holds the graph's constants.
        live = Program(seed, client)
        self.results, self.inputs = build(live), live.drawn
        self.expected = [result.tensor.numpy() for result in self.results]
        self.graph = router.capture(
            lambda *inputs: [result.tensor for result in build(Program(seed, client, inputs))], *self.inputs
        )

    def check(self, outputs):
        """`outputs` are by their names in the graph."""
        assert outputs
        for name, found in outputs.items():
            place = list(self.graph.outputs).index(name)
            expected, (_, tolerance, history) = self.expected[place], self.results[place]
            assert (found.shape, found.dtype) == (expected.shape, expected.dtype), history
            if tolerance:
                allowed = tolerance * float(np.abs(expected).max(initial=1))
                np.testing.assert_allclose(found, expected, rtol=0, atol=allowed, equal_nan=False, err_msg=history)
            else:
                np.testing.assert_array_equal(found, expected, err_msg=history)


def exported(sample):
    """All but the outputs that need a kernel which ONNX Runtime lacks, such as a convolution in f64."""
    graph, runner = sample.graph, runners.OnnxRuntimeRunner()
    onnx.checker.check_model(router.to_onnx(graph), full_check=True)
    outputs = {
        name: out
        for name, out in graph.outputs.items()
        if not any("has no" in (runner.declines(op) or "") for op in without_dead_ops(graph.ops, [out.id]))
    }
    model = router.to_onnx(ir.Graph(graph.ops, graph.inputs, outputs, graph.constants))
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return dict(zip(outputs, session.run(None, dict(zip(graph.inputs, sample.inputs, strict=True))), strict=True))


def check_replays(sample, runner):
    with Client(runner) as client:
        for _ in range(2):
            outputs = client.run(sample.graph, *sample.inputs)
            sample.check({name: out.numpy() for name, out in zip(sample.graph.outputs, outputs, strict=True)})


def tangled(seed):
    return Sample(seed, lambda program: program.tangled(large=seed % 4 == 0))


def seeds(quick, total):
    return [pytest.param(seed, marks=[pytest.mark.exhaustive] * (seed not in quick)) for seed in range(total)]


@pytest.fixture(autouse=True)
def _no_compiler_fails(caplog):
    """Its runner would fall back, and so give the right result all the same."""
    yield
    names = "opstream.onnxruntime", "opstream.inductor"
    assert not [record.message for record in caplog.get_records("call") if record.name in names]


@pytest.mark.parametrize("runner", RUNNERS)
@pytest.mark.parametrize("seed", seeds({1, 2, 8, 28}, 32))  # 8 has large products, and 28 takes Winograd's method.
def test_a_replay_gives_the_live_results(seed, runner):
    check_replays(tangled(seed), runner)


@pytest.mark.parametrize("seed", seeds((), 4))
def test_a_compiled_replay_gives_them(seed):
    check_replays(tangled(seed + 1), "inductor")


@pytest.mark.parametrize("seed", seeds(range(20), 200))
def test_an_export_gives_them_under_onnx_runtimes_default_options(seed):
    sample = tangled(seed)
    sample.check(exported(sample))


@pytest.mark.parametrize("seed", seeds({0}, 4))
@pytest.mark.parametrize(
    ("kind", "step"), [(kind, step) for kind in ("float", "integer") for step in dict.fromkeys(STEPS[kind])]
)
def test_no_form_of_a_pattern_misleads_onnx_runtimes_optimiser(kind, step, seed):
    sample = Sample(seed, lambda program: program.repeated(kind, step))
    sample.check(exported(sample))
