"""Each row of the op table, captured with named sizes, saved, loaded and replayed at other sizes, against live ops."""

import itertools

import attrs
import numpy as np
import pytest

import ir
import router
import runners
from ir.builder import temporary_handle
from ir.decompose import DECOMPOSITIONS, decompose
from ir.dim import recording
from ir.op import OP_CLASSES, schema_of
from router import CaptureError, Client, ops
from runners.testing.table import ROWS
from tests.named_sizes import STEPPED, NamedCase
from tests.table import cases_of, is_small

WITH_INPUTS = [name for name in ROWS if name not in ("full", "arange")]
DEPTHS = [pytest.param(2, id="first"), pytest.param(12, id="more", marks=pytest.mark.exhaustive)]


def named_cases(name, count, *, unrolled=False):
    """Cases spread over the row, in its widest dtype."""
    cases = [case for case in cases_of(name) if is_small(case) and not case.error and case.inputs]
    cases = [case for case in cases if case.inputs[0].dtype == np.float64] or cases
    for case, apart in itertools.product(cases[:: -(-len(cases) // count)], (False, True)):
        yield NamedCase(case, apart=apart, fixed=case.inputs[0].shape[:1] if unrolled else ())


def outcome(compute, refusal):
    """The arrays, or a word for how it failed."""
    try:
        return [tensor.numpy() for tensor in compute()]
    except refusal:
        return "refused"
    except runners.ExecutionError:
        return "failed"


def check_against_live(named, graph, function, tolerance=0.0):
    compared = 0
    with Client("numpy") as client:
        for sizes in named.other_sizes():
            arrays = named.inputs(sizes)
            live = outcome(lambda: function(*map(client.tensor, arrays)), ir.InvalidOpError)  # noqa: B023
            replayed = outcome(lambda: client.run(graph, *arrays), CaptureError)  # noqa: B023
            context = f"{named.case} at {sizes}"
            if named.case.name == "squeeze" and 1 in sizes.values():
                assert replayed == "refused" if isinstance(replayed, str) else len(replayed) == len(live), context
                if isinstance(replayed, str):
                    continue
            if isinstance(live, str) or isinstance(replayed, str):
                assert live is replayed, context
                continue
            compared += 1
            for found, expected in zip(replayed, live, strict=True):
                np.testing.assert_allclose(found, expected, tolerance, tolerance, err_msg=context, strict=True)
    assert compared or named.case.name == "squeeze"


def has_a_fixed_count_of_outputs(named):
    return named.case.name != "split" or not isinstance(named.case.arguments["sizes"], int)


@pytest.mark.parametrize("count", DEPTHS)
@pytest.mark.parametrize("name", WITH_INPUTS)
def test_a_replay_gives_the_live_result_or_refuses_as_the_live_op_does(name, count):
    for named in filter(has_a_fixed_count_of_outputs, named_cases(name, count)):
        check_against_live(named, named.graph(), named.call)


def gradient_of(named):
    floats = [index for index, spec in enumerate(named.specs) if spec.dtype.is_float]

    def loss(*tensors):
        outputs = [ops.cast(out, "f64") for out in named.call(*tensors)]
        return sum(
            ops.sum(out * ops.sin(out.client.arange(out.size, dtype="f64")).reshape(out.shape)) for out in outputs
        )

    return floats and router.grad(loss, floats)


@pytest.mark.parametrize("count", DEPTHS)
@pytest.mark.parametrize("name", [name for name in WITH_INPUTS if "backward" not in name])
def test_so_does_its_gradient(name, count):
    for named in filter(has_a_fixed_count_of_outputs, named_cases(name, count, unrolled=name == "recurrent")):
        if gradient := gradient_of(named):
            check_against_live(named, named.graph(gradient), gradient, 1e-9)


@pytest.mark.parametrize("count", DEPTHS)
@pytest.mark.parametrize("name", [name for name in WITH_INPUTS if OP_CLASSES[name] in DECOMPOSITIONS])
def test_so_does_its_decomposition_at_the_sizes_that_the_op_takes(name, count):
    for named in filter(has_a_fixed_count_of_outputs, named_cases(name, count, unrolled=name.startswith(STEPPED))):
        graph = named.graph()
        (op,) = graph.ops
        with recording():
            steps = decompose(op)
        checking = op.create(*schema_of(type(op)).arguments(op), temporary_handle)  # It refuses what the op refuses.
        lowered = attrs.evolve(graph, ops=[checking, *steps])
        check_against_live(named, ir.loads(ir.dumps(lowered)), named.call, 1e-9)
