import tracemalloc

import attrs
import numpy as np
import pytest

import ir
import router
import runners
from examples.resnet18 import SIDE, load_weights, resnet18
from ir.op import OP_CLASSES
from router import Client, ops
from router.tools.inputs import complete_inputs
from runners.numpy.table import KERNELS
from runners.testing import cases

FAMILIES = sorted(
    {op.__module__.removeprefix("ir.ops.") for op in OP_CLASSES.values() if op.__module__.startswith("ir.")}
)


def faulty(op_class, spoil=lambda value: value * 1.01 if value.dtype.kind == "f" else value):
    class Faulty(runners.NumpyRunner): ...

    sound = next(KERNELS[base] for base in op_class.__mro__ if base in KERNELS).function

    @Faulty.kernel(op_class)
    def kernel(op, *arguments):
        result = sound(op, *arguments)
        return [spoil(value) for value in result if value is not None] if isinstance(result, tuple) else spoil(result)

    return Faulty()


def telling_case(name, dtype):
    """One whose first output has that dtype, and would show a fault of 1%."""
    for case in cases(name):
        if not case.error and case.op.outputs[0].dtype == dtype:
            expected = case.expected[0]
            if np.isfinite(expected).all() and expected.any():
                return case
    return None


@pytest.mark.parametrize("family", FAMILIES)
def test_a_planted_fault_is_pinned_on_its_op(family):
    names = [name for name, op in OP_CLASSES.items() if op.__module__ == f"ir.ops.{family}"]
    dtype = "i64" if family in ("bitwise", "selection") else "f32"
    found = [case for name in names if name not in ("full", "arange") and (case := telling_case(name, dtype))]
    assert found
    for case in found:
        before, after = (ops.neg, ops.abs) if case.name in ("flip", "tanh") else (lambda x: ops.flip(x, ()), ops.tanh)

        def program(*tensors, case=case, before=before, after=after):
            tensors = [before(before(x)) if x.dtype.is_float else x for x in tensors]
            handles = {inner.id: outer.ir for inner, outer in zip(case.op.inputs, tensors, strict=True)}
            client = tensors[0].client
            handles |= {out.id: attrs.evolve(out, id=client.create_empty_handle()) for out in case.op.outputs}
            with router.scope("suspect"):
                result = client.register(case.op.rewired(lambda tensor: handles[tensor.id]))[0]
            return after(result) if dtype == "f32" else -result

        graph = router.capture(program, *case.inputs)
        runner = faulty(type(case.op)) if dtype == "f32" else faulty(type(case.op), lambda value: np.asarray(value ^ 1))
        report = router.compare(graph, dict(zip(graph.inputs, case.inputs, strict=True)), ("numpy", runner))
        assert [finding.op.name for finding in report.findings] == [case.name]
        assert (report.first.index, report.first.op.origin.scope) == (len(graph.ops) - 2, "suspect")
        reproducer = ir.loads(ir.dumps(report.reproducer))
        assert len(reproducer.ops) == 1
        assert router.check(reproducer, Client(runner))
        assert not router.check(reproducer)


@pytest.mark.models
@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_numpy_and_pytorch_agree_on_resnet18(client, dtype):
    weights = client.tensors(load_weights(), dtype)
    graph = router.capture(lambda image: resnet18(weights, image), ir.Spec((1, 3, SIDE, SIDE), dtype))
    report = router.compare(graph, runners=("numpy", "torch"))
    assert report.ok, report
    assert None not in report.errors
    assert report.reproducer is None


@pytest.mark.parametrize("faulty_first", [False, True])
def test_the_report_gives_the_worst_element_and_blames_the_right_side(dense, faulty_first):
    runner = faulty(ir.ReluOpIr)
    pair = (runner, "numpy") if faulty_first else ("numpy", runner)
    report = router.compare(dense.graph, {"x": dense.x}, pair)
    mismatch = report.first.mismatch
    assert (mismatch.element, report.first.nearer) == ((1, 0), "numpy")
    assert mismatch.atol == pytest.approx(0.495, rel=1e-4)  # The cell is 4 + 15 + 30 + 0.5.
    assert "# body  conftest.py:" in str(report)
    assert router.check(report.reproducer, Client(runner))
    assert router.compare(dense.graph, {"x": dense.x}, pair, rtol=mismatch.rtol * 1.001).ok
    assert not router.compare(dense.graph, {"x": dense.x}, pair, rtol=0, atol=0.49).ok


def test_a_nan_on_one_side_is_a_difference(dense):
    report = router.compare(dense.graph, runners=("numpy", faulty(ir.MulOpIr, lambda value: value * np.nan)), rtol=1e9)
    assert (report.first.index, report.errors[2]) == (2, np.inf)


def test_a_crash_on_one_side_is_a_finding(failing_runner):
    report = router.compare(router.capture(ops.exp, ir.Spec(9)), runners=("numpy", failing_runner))
    assert "planted fault" in report.first.cause


def test_drift_is_not_blamed_on_the_op_that_magnifies_it():
    graph = router.capture(lambda x: (ops.exp(x) - 1) * 1e6, np.zeros(4, np.float32))
    report = router.compare(graph, {"x": [0, 0, 0, 1e-6]}, ("numpy", faulty(ir.ExpOpIr, lambda value: value + 1e-6)))
    assert report.ok
    assert report.drift["output"] > 0.5


class Misfolding(runners.NumpyRunner):
    """Takes a wrong epsilon, but only for a batch norm that follows a convolution in a graph."""

    def prepare(self, graph, constants):
        convolved = {op.out.id for op in graph.ops if op.name == "conv2d"}
        changed = [
            attrs.evolve(op, epsilon=0.1) if op.name == "batch_norm" and op.x.id in convolved else op
            for op in graph.ops
        ]
        return super().prepare(attrs.evolve(graph, ops=changed), constants)


def test_a_fault_of_fusion_is_narrowed_to_its_ops(normal):
    weight, ones = normal(4, 4, 3, 3) / 6, np.ones(4, np.float32)

    def network(x):
        for step in range(20):
            y = ops.conv2d(x, weight, padding=1)
            other = ops.tanh(x)
            x = (ops.batch_norm(y, ones, ones, ones, ones) if step == 13 else y) * 0.1 + other
        return x

    graph = router.capture(network, normal(1, 4, 6, 6))
    report = router.compare(graph, runners=("numpy", Misfolding()))
    assert report.first.indices == (52, 54)
    reproducer = ir.loads(ir.dumps(report.reproducer))
    assert [op.name for op in reproducer.ops] == ["conv2d", "batch_norm"]
    assert router.check(reproducer, Client(Misfolding()))
    assert not router.check(reproducer)


@pytest.mark.parametrize(
    "step",
    [ops.floor, lambda x: ops.cast(x, "i32"), lambda x: x >= 3, lambda x: ops.quantize(x + 0.5, np.float32(1))],
    ids=["floor", "cast", "comparison", "quantize"],
)
@pytest.mark.parametrize(("factor", "ok"), [(3 - 1e-6, True), (2.9, False)])
def test_a_tie_that_a_replay_rounds_the_other_way_is_no_fault(step, factor, ok):
    class Rounding(runners.NumpyRunner):
        def prepare(self, graph, constants):
            """The product is exact unless the step follows it."""
            first, *rest = graph.ops
            if first.name == "mul" and graph.ops[-1].name not in ("mul", "add"):
                first = attrs.evolve(first, rhs=attrs.evolve(first.rhs, value=factor))
            return super().prepare(attrs.evolve(graph, ops=[first, *rest]), constants)

    x = np.array([0.4, 1, 1.01], np.float32)
    graph = router.capture(lambda x: step(x * 3), x)
    report = router.compare(graph, {"x": x}, ("numpy", Rounding()))
    assert (report.ok, "rounding decides a tie" in str(report)) == (ok, ok)
    wrong = router.tune(graph, {"x": x}, [Rounding()], max_seconds=20).to_json()["measured"]["wrong"]
    assert (wrong == []) == ok


def test_an_op_that_a_runner_declines_is_listed_and_not_passed_off_as_compared(serve):
    picky = "class Picky(runners.NumpyRunner):\n declines = lambda self, op: 'no' if op.name == 'sin' else None\n"
    server = serve(prelude=f"import runners\n{picky}runners.specs.built_in = lambda name: Picky")
    exec(picky, namespace := {"runners": runners})
    graph = router.capture(lambda x: ops.cos(ops.sin(x)), ir.Spec(3))
    for runner in (namespace["Picky"](), server.address):
        report = router.compare(graph, runners=("numpy", runner))
        assert (list(report.skipped), report.errors) == ([0], [None, 0])
        assert "agree on 1 of 2 ops" in str(report)
        assert "Not compared, op 0" in str(report)


def test_seeded_inputs_are_valid_and_repeatable(normal):
    def program(tokens, labels, start, variance, divisor):
        rows = ops.embedding(normal(50, 3), ops.cast(tokens, "i64").reshape(-1))
        part = ops.dynamic_slice(rows, 0, start, 399)
        return ops.cross_entropy(rows, labels), part, ops.sqrt(variance), 7 // divisor

    specs = ir.Spec((20, 20), "i32"), ir.Spec(400, "i64"), ir.Spec((), "i64"), ir.Spec(99), ir.Spec(99, "i8")
    graph = router.capture(program, *specs)
    inputs = complete_inputs(graph, None)
    assert (inputs["tokens"].max(), inputs["labels"].max()) == (49, 2)
    assert all(np.isfinite(output.numpy()).all() for output in Client().run(graph, **inputs))
    assert np.array_equal(inputs["variance"], complete_inputs(graph, {"start": 0})["variance"])
    assert not np.array_equal(inputs["variance"], complete_inputs(graph, None, seed=1)["variance"])


def test_memory_follows_the_live_tensors():
    def chain(x):
        for _ in range(100):
            x = x + 1
        return x

    graph = router.capture(chain, ir.Spec(1 << 18))
    tracemalloc.start()
    try:
        assert router.compare(graph, runners=("numpy", "numpy")).ok
        assert tracemalloc.get_traced_memory()[1] < 25 << 20  # All the results would be 100 MiB.
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"runners": ("numpy",)}, "two runners"),
        ({"inputs": {"y": 1}}, "no input 'y'"),
        ({"inputs": {"x": np.zeros(3)}}, r"must be f32\[2,3\]"),
        ({"rtol": -1}, "rtol"),
    ],
)
def test_bad_arguments_are_refused(dense, arguments, message):
    with pytest.raises(ir.OpstreamError, match=message):
        router.compare(dense.graph, **{"runners": ("numpy", "numpy"), **arguments})
