import numpy as np

import ir
import router
from ir.dim import evaluate
from router import ops
from router.tools.summary import OpTotal, origin_json, summarize
from runners.testing.table import ROWS
from tests.named_sizes import NamedCase
from tests.table import cases_of


def test_totals_put_the_costliest_op_first():
    weight = np.ones((8, 3, 3, 3), np.float32)
    graph = router.capture(lambda x: ops.relu(ops.conv2d(ops.relu(x), weight)), ir.Spec((2, 3, 6, 6), "f32"))
    summary = summarize(graph)
    conv, relu = 2 * (2 * 8 * 4 * 4) * (3 * 3 * 3), 2 * 3 * 6 * 6 + 2 * 8 * 4 * 4
    assert summary.totals == (OpTotal("conv2d", 1, conv), OpTotal("relu", 2, relu))
    assert (summary.op_count, summary.flops) == (3, conv + relu)
    assert (summary.constant_count, summary.constant_bytes) == (1, weight.nbytes)


def test_peak_memory_counts_what_is_alive_at_once():
    spec = ir.Spec((1000,), "f32")
    assert summarize(router.capture(lambda x: x + 1 + 1 + 1 + 1, spec)).peak_bytes <= 3 * 4000
    assert summarize(router.capture(lambda x: [x + step for step in range(9)], spec)).peak_bytes == 10 * 4000


def test_a_scope_takes_those_under_it_but_not_its_namesakes():
    def program(x):
        with router.scope("layer1"), router.scope("act"):
            x = ops.relu(x)
        with router.scope("layer10"):
            return -x

    graph = router.capture(program, ir.Spec((1,), "f32"))
    assert [total.name for total in summarize(graph, scopes=["layer1"]).totals] == ["relu"]
    assert summarize(graph, scopes=["layer*"]).op_count == 2


def test_the_flops_of_named_sizes_are_those_of_their_numbers():
    without = set()
    for name in ROWS.keys() - {"full", "arange", "split"}:
        named = NamedCase(next(case for case in cases_of(name) if not case.error), least=1)
        if (flops := summarize(named.graph()).flops) is None:
            without.add(name)
        else:
            assert evaluate(flops, named.sizes) == named.case.op.flops, name
    assert without <= {"rfft", "irfft"}


def test_an_origin_has_the_same_keys_under_tuned_routes():
    graph = router.capture(ops.relu, ir.Spec((2,)))
    with router.tune(graph, runners=["numpy"]).client() as client:
        (row,) = client.explain(graph)
    assert origin_json(row.op) == {"file": "test_summary.py", "line": graph.ops[0].origin.line, "scope": ""}
