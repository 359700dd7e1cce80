"""The table of ops, compiled. A compilation takes seconds, so each graph holds many cases side by side."""

import contextlib
import itertools

import attrs
import pytest

from ir import Graph
from runners import InductorRunner
from runners.commands import Batch, Define, Run, Upload
from runners.testing.checking import _problem
from runners.testing.table import ROWS
from tests.gpus import DEVICES
from tests.runners.torch import hard_cases
from tests.table import cases_of, is_small

pytestmark = pytest.mark.usefixtures("no_fallback")

COMPILED = [name for name in ROWS if name not in ("deform_conv2d_backward", "nms_mask")]
GROUPS = [COMPILED[start : start + 12] for start in range(0, len(COMPILED), 12)]


def problems(runner, cases):
    """What is wrong with each case, when one graph holds them all."""
    new, ops, uploads = itertools.count(), [], []
    for case in cases:
        handles = {x.id: attrs.evolve(x, id=next(new)) for x in case.op.inputs + case.op.outputs}
        ops.append(case.op.rewired(lambda tensor, handles=handles: handles[tensor.id]))
        uploads += map(Upload, ops[-1].inputs, case.inputs)
    inputs, outputs = tuple(one.tensor for one in uploads), tuple(out for op in ops for out in op.outputs)
    graph = Graph(ops, {str(x.id): x for x in inputs}, {str(out.id): out for out in outputs})
    with contextlib.closing(runner.open()) as session:
        session.submit(Batch([*uploads, Define(0, graph, ()), Run(0, inputs, outputs)]))
        found = [(case, _problem(session, case, op.outputs)) for case, op in zip(cases, ops, strict=True)]
    return [f"{case}: {problem}" for case, problem in found if problem]


def sample_of(name, dtype):
    """The op's first case in this dtype. For f32, also its traps and one call that must fail."""
    cases = [case for case in cases_of(name) if is_small(case)]
    typed = [case for case in cases if any(x.dtype == dtype for x in case.op.inputs + case.op.outputs)]
    if dtype != "f32":
        return typed[:1]
    traps = [case for case in typed if case._answer is not None]
    return [*(typed or cases)[:1], *traps, *[case for case in cases if case.error][:1]]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", ["f32", pytest.param("bf16", marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("names", GROUPS, ids=lambda names: names[0])
def test_ops(names, dtype, device):
    assert not problems(InductorRunner(device), [case for name in names for case in sample_of(name, dtype)])


@pytest.mark.exhaustive
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["floor_div", "remainder", "erf", "acosh", "atanh", "matmul", "uniform"])
def test_every_case_of_an_op_that_inductor_alone_gets_wrong(name, device):
    assert not problems(InductorRunner(device), list(filter(is_small, cases_of(name))))


@pytest.mark.exhaustive
@pytest.mark.parametrize("family", hard_cases.FAMILIES)
def test_hard_cases(gpu, family):
    assert not problems(gpu.runner(InductorRunner), list(family(hard_cases.DTYPES[0])))
