"""`router.map` on one runner. tests/runners/dask has it on a cluster."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ir
import router
from router import CaptureError, Client, ops
from runners import ExecutionError

A, B = np.array([1, 2], np.float32), np.array([10, 30], np.float32)
NEGATE = router.capture(lambda x: -x, A)


@pytest.mark.parametrize("in_flight", [None, 4])
@pytest.mark.parametrize("remote", [False, True])
def test_results_come_in_order(dense, server, remote, in_flight):
    batches = [dense.x * scale for scale in range(9)]
    results = router.map(dense.graph, batches, runner=server.address if remote else "numpy", in_flight=in_flight)
    for batch, result in zip(batches, results, strict=True):
        assert_array_equal(result, np.maximum(batch @ dense.weight + dense.bias, 0) * 2, strict=True)


@pytest.mark.parametrize(
    ("function", "examples", "batches"),
    [
        (lambda x: x * 9 + [0, 10], [A], [A, (A,), [A], {"x": A}, [1, 2], Client().tensor(A)]),
        (lambda x, y: y - x, [A, B], [(A, B), [A, B], {"y": B, "x": A}]),
        (lambda p: p[1] - p[0], [(A, B)], [(A, B), ((A, B),), {"p": (A, B)}, {"p.0": A, "p.1": B}]),
        (lambda p: p["b"] - p["a"], [{"a": A, "b": B}], [{"a": A, "b": B}, {"p": {"a": A, "b": B}}]),
    ],
)
def test_a_batch_is_the_argument_or_all_of_them(function, examples, batches):
    results = router.map(router.capture(function, *examples), batches)
    assert [result.tolist() for result in results] == [[9, 28]] * len(batches)


def test_results_nest_as_the_graphs_does():
    (result,) = router.map(router.capture(lambda x: {"both": [x.sum(), x], "none": None}, A), [B])
    assert (result["both"][0], result["both"][1].tolist(), result["none"]) == (40, [10, 30], None)
    assert type(result["both"][0]) is np.ndarray


@pytest.mark.parametrize(("in_flight", "taken"), [(None, 5), (3, 7)])
def test_an_endless_source_is_taken_as_needed(in_flight, taken):
    counter, buffer = itertools.count(), A.copy()
    results = router.map(NEGATE, (np.multiply(A, n, out=buffer) for n in counter), in_flight=in_flight)
    assert [result[1] for result in itertools.islice(results, 5)] == [0, -2, -4, -6, -8]
    assert next(counter) == taken


@pytest.mark.parametrize("bad", [np.zeros(3, np.float32), np.zeros(2), "text", (A, A), {"y": A}])
def test_a_wrong_batch_is_named_in_its_turn(bad):
    results = router.map(NEGATE, [A, B, bad, A], in_flight=4)
    assert [next(results)[0], next(results)[0]] == [-1, -10]
    with pytest.raises(CaptureError, match=r"^batch 2: "):
        next(results)
    assert list(results) == []


def test_the_sources_own_error_comes_in_its_turn():
    results = router.map(NEGATE, (A * (6 // n) for n in (2, 1, 0)), in_flight=4)
    assert [next(results)[0], next(results)[0]] == [-3, -6]
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_a_kernels_failure_gives_the_batch(failing_runner):
    results = router.map(router.capture(ops.exp, A), [A * 0, -A], failing_runner, in_flight=2)
    assert next(results).tolist() == [1, 1]
    with pytest.raises(ExecutionError, match=r"^batch 1: exp.*planted fault"):
        next(results)


def test_a_given_client_is_left_open_and_empty(client):
    results = router.map(NEGATE, itertools.repeat(A), client, in_flight=3)
    assert next(results).tolist() == [-1, -2]
    results.close()
    client.sync()
    assert (client.stats().ops_recorded, client.stats().stored_tensors) == (3, 0)


@pytest.mark.parametrize(("progress", "batches", "shown"), [(True, [A] * 3, "3/3"), (True, (A for _ in "ab"), "2/?")])
def test_the_bar_counts_batches(progress, batches, shown, capsys):
    list(router.map(NEGATE, [A]))
    assert capsys.readouterr() == ("", "")
    list(router.map(NEGATE, batches, progress=progress))
    out, err = capsys.readouterr()
    assert (out, shown in err) == ("", True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"graph": "model.ops"}, "takes a Graph"),
        ({"batches": 3}, "iterable"),
        ({"batches": {"x": A}}, "a dict is one batch"),
        ({"in_flight": 0}, "above 0"),
        ({"runner": "numpi"}, "Did you mean"),
    ],
)
def test_bad_arguments_are_refused_at_the_call(arguments, message):
    with pytest.raises(ir.OpstreamError, match=message):
        router.map(**{"graph": NEGATE, "batches": []} | arguments)
