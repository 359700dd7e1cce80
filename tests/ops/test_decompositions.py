"""Each decomposition gives what the op's own kernel does."""

import numpy as np
import pytest

import ir
import runners
from ir.decompose import DECOMPOSITIONS, decompose
from ir.rules import is_built_in
from runners import testing
from runners.commands import Batch, Upload
from runners.testing.agreement import disagreement
from runners.testing.long_sums import long_sums
from tests.table import cases_of, is_small

DECOMPOSED = {op_class.name for op_class in DECOMPOSITIONS if is_built_in(op_class)}


class Declining(runners.NumpyRunner):
    def __init__(self, names):
        self.names = names

    def declines(self, op):
        return "it is to be decomposed" if op.name in self.names else None


def results(runner, case, ops):
    session = runner.open()
    session.submit(Batch([*map(Upload, case.op.inputs, case.inputs), *ops]))
    return [session.read(tensor) for tensor in case.op.outputs]


def test_those_that_small_runners_rely_on_exist():
    gradients = {f"conv{n}d_{part}_backward" for n in (1, 2, 3) for part in ("x", "weight", "bias")}
    one_by_two = {"conv1d", "conv_transpose1d", "max_pool1d", "avg_pool1d", "adaptive_avg_pool1d"}
    norms = {"layer_norm", "batch_norm", "rms_norm", "group_norm"}
    assert gradients | one_by_two | norms | {"linear", "attention", "embedding"} <= DECOMPOSED


@pytest.mark.parametrize("name", sorted(DECOMPOSED))
def test_against_the_direct_kernel(runner, name, cases):
    for case in cases:
        steps = decompose(case.op)
        assert steps, case
        assert name not in [step.name for step in steps]
        inputs, outputs = ({f"t{t.id}": t for t in tensors} for tensors in (case.op.inputs, case.op.outputs))
        ir.verify(ir.Graph(steps, inputs, outputs))
        if case.error:
            with pytest.raises(runners.ExecutionError, match=case.error):
                results(runner, case, steps)
            continue
        pairs = zip(results(runner, case, steps), results(runner, case, [case.op]), case.op.outputs, strict=True)
        for found, direct, tensor in pairs:
            direct = direct.astype(np.float64) if tensor.dtype.is_float else direct
            assert disagreement(found, direct, tensor, case._tolerance) is None, case


@pytest.mark.parametrize("name", sorted(DECOMPOSED))
def test_on_a_runner_with_no_kernel_for_any_op_that_has_one(cases):
    chosen = [case for case in cases if case.op.outputs[0].dtype not in ("f16", "i8", "i16", "u8")]
    report = testing.check_runner(Declining(DECOMPOSED), chosen)
    assert report.passed == chosen, report


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", sorted(DECOMPOSED & long_sums().keys()))
def test_long_sums_keep_their_precision(name):
    chosen = [case for case in cases_of(name) if not is_small(case)]
    report = testing.check_runner(Declining(DECOMPOSED), chosen)
    assert report.passed == chosen, report


def test_other_ops_have_none():
    assert decompose(next(testing.cases("add")).op) is None
