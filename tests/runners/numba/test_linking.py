"""Runs of compiled steps as one native call. One that went step by step would be right too, so detours are counted."""

import types

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch.nn import functional

import ir
import router
import runners
from router import Client, ops
from runners.gate import Cancelled, Gate, gated
from runners.interpreter import Shortcut
from runners.numba.compiler import program
from runners.numba.compiler.arena import laid_out
from runners.numba.compiler.threads import Pool
from runners.numba.compiler.views import Buffer
from tests.compiled import replayed


@pytest.fixture
def seen(monkeypatch):
    """Counts native calls and linked runs, and notes what each of those raised that took a detour."""
    seen, run = types.SimpleNamespace(calls=0, linked=0, detours=[]), Pool.run

    def native(*arguments, **options):
        seen.calls += 1
        run(*arguments, **options)

    def linked(shortcut, *values):
        seen.linked += 1
        try:
            return shortcut.call(*values)
        except Exception as error:
            seen.detours.append(type(error))
            raise

    monkeypatch.setattr(Pool, "run", native)
    monkeypatch.setattr(Shortcut, "__call__", linked)
    return seen


def float_model(normal):
    """A function of images, one such batch, and PyTorch's result."""
    x, stem, depthwise, head = normal(2, 3, 31, 31), normal(24, 3, 3, 3) / 5, normal(24, 1, 3, 3) / 3, normal(48, 10)

    def model(x):
        y = ops.relu(ops.conv2d(ops.pad(x, [(0, 0), (0, 0), (0, 1), (0, 1)]), stem, stride=2))
        y = ops.concat([y, ops.silu(ops.conv2d(y, depthwise, padding=1, groups=24))], 1)
        return ops.softmax(ops.linear(ops.transpose(ops.flatten(y, 2), 1, 2), head), -1).mean(1)

    y = functional.conv2d(functional.pad(torch.tensor(x), (0, 1, 0, 1)), torch.tensor(stem), stride=2).relu()
    y = torch.cat([y, functional.silu(functional.conv2d(y, torch.tensor(depthwise), padding=1, groups=24))], 1)
    return model, x, (y.flatten(2).mT @ torch.tensor(head)).softmax(-1).mean(1).numpy()


def integer_model(normal):
    """Its scales are powers of two, so that nothing but quantising rounds."""
    x, weights = normal(2, 70, 50), (normal(3, 50, 50) * 30).astype(np.int8)

    def model(x):
        for weight in weights:
            x = ops.dequantize(ops.integer_matmul(ops.quantize(x, 1 / 32, 120, "u8"), weight, 120), 2**-13)
        return x

    y = x
    for weight in weights:
        y = (y * 32).round().clip(-120, 135).astype(np.int64) @ weight / 2**13
    return model, x, y


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("make", [float_model, integer_model])
def test_a_replay_is_one_native_call_with_the_same_bits_on_any_number_of_threads(seen, normal, make, named):
    model, x, expected = make(normal)
    graph, results = router.capture(model, ir.Spec(("batch", *x.shape[1:])) if named else x), set()
    for threads in (1, 2, 5):
        with Client(f"numba:{threads}") as client:
            assert_allclose(client.run(graph, x), expected, atol=1e-5)
            seen.calls = 0
            results.update(client.run(graph, x).numpy().tobytes() for _ in range(10))
            assert seen.calls == 10
    assert (len(results), seen.linked, seen.detours) == (1, 33, [])


def test_views_of_any_strides_are_read_in_place_or_are_outputs(seen, runner, normal):
    def views(library, x):
        y = library.flip(x[1:, ::2], (0, 1)) * 2
        first, rest = y.T.reshape((-1,))[:3], library.flip(y, (1,))[2:]
        return y, first, rest, rest + first[1], library.flip(x, (0,)), (y[:1, :1] + 1).reshape(()), y

    x = normal(17, 9).T
    for found, expected in zip(replayed(runner, lambda x: views(ops, x), x), views(np, x), strict=True):
        assert_array_equal(found, expected, strict=True)
    assert (seen.linked, seen.detours, runner.fallbacks) == (1, [], [])


def test_a_later_replay_leaves_the_results_of_an_earlier_one_alone(runner, normal):
    inputs = normal(2, 8, 8).round()
    graph = router.capture(lambda x: ((y := x @ x).T[1:], y @ x), inputs[0])
    with Client(runner) as client:
        results = [[result.numpy() for result in client.run(graph, x)] for x in inputs]
    for x, (view, product) in zip(inputs, results, strict=True):
        assert_array_equal(view, (x @ x).T[1:])
        assert_array_equal(product, x @ x @ x)


def test_a_failure_stays_with_its_own_outputs_and_its_own_replay(seen, runner, normal):
    table, x = normal(4, 8).round(), normal(8, 8).round()
    graph = router.capture(lambda i, x: ((ops.embedding(table, i) * x[0]).T, x @ x), np.array([0, 1]), x)
    with Client(runner) as client:
        failed, sound = client.run(graph, np.array([0, 9]), x)
        assert_array_equal(sound, x @ x)
        with pytest.raises(runners.ExecutionError, match=r"embedding.*index 9"):
            failed.numpy()
        inherited, sound = client.run(graph, ops.cast(failed[0], "i64"), x)
        assert_array_equal(sound, x @ x)
        with pytest.raises(runners.ExecutionError, match=r"embedding.*index 9"):
            inherited.numpy()
        assert_array_equal(client.run(graph, np.array([3, 0]), x)[0], (table[[3, 0]] * x[0]).T)
    assert (seen.linked, seen.detours) == (2, [program.NotCompilableError])


def test_a_named_size_may_be_empty(seen, normal):
    weight = normal(128, 128).round()
    graph = router.capture(lambda x: x.reshape((x.shape[0], 128)) @ weight, ir.Spec((ir.Dim("rows", min=0), 2, 64)))
    with Client("numba") as client:
        for rows in (3, 0, 1):
            assert_array_equal(client.run(graph, x := normal(rows, 2, 64).round()), x.reshape(rows, 128) @ weight)
    assert (seen.linked, seen.detours) == (3, [program.NotCompilableError])


def test_a_long_run_can_be_cancelled_between_calls_of_the_pool(seen, runner, monkeypatch):
    gate, run = Gate(), Pool.run
    monkeypatch.setattr(program, "_CALL_BYTES", 1)
    monkeypatch.setattr(Pool, "run", lambda *arguments, **options: run(*arguments, **options) or gate.cancel())
    with gated(gate), pytest.raises(Cancelled):
        replayed(runner, lambda x: x @ x @ x @ x, np.eye(8, dtype=np.float32))
    assert (seen.linked, seen.calls, seen.detours) == (1, 1, [])


@pytest.mark.parametrize("rows", [8, "rows"])
def test_a_plan_is_freed_without_the_cycle_collector(allocated, seen, normal, rows):
    with Client("numba") as client:
        weight, x = normal(1024, 1024), normal(8, 1024)
        graph = router.capture(lambda x, weight=weight: x @ weight @ weight, ir.Spec((rows, 1024)))
        del weight
        client.run(graph, x).numpy()
        assert allocated() > 8
        del graph
        client.sync()
        assert allocated() < 2
    assert (seen.linked, seen.detours) == (1, [])


def test_a_chain_needs_memory_for_two_of_its_results(runner, monkeypatch, normal):
    sizes, scratch = [], program.scratch
    monkeypatch.setattr(program, "scratch", lambda size: sizes.append(size) or scratch(size))

    def chain(x):
        for _ in range(12):
            x = ops.concat([x[1:], x[:1]], 0)
        return x

    x = normal(64, 64)
    assert_array_equal(replayed(runner, chain, x), np.roll(x, -12, 0))
    assert [size // x.nbytes for size in sizes] == [2]


def test_buffers_that_live_together_do_not_overlap():
    random = np.random.default_rng(0)
    buffers = [Buffer(int(size)) for size in random.integers(0, 500, 60)]
    steps = [[buffers[index] for index in step + random.integers(0, 10, 3)] for step in range(50)]
    offsets, total = laid_out(steps, 64)
    for now in range(len(steps)):
        live = set().union(*steps[: now + 1]) & set().union(*steps[now:])
        used = [byte for buffer in live for byte in range(offsets[buffer], offsets[buffer] + buffer.size)]
        assert len(used) == len(set(used) & set(range(64, total)))
    assert not any(offset % 64 for offset in offsets.values())
