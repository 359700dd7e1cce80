import json
import os
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ir
import router
from router import ops
from router.cli import batches

ROWS = ir.Spec((4, 3), "f32")


def saved():
    with np.load("out.npz") as archive:
        return dict(archive)


@pytest.fixture
def replay(opstream):
    """Captures a function, and replays it in batches on the arrays that are given by name."""

    def run(function, examples, *options, size=4, status=0, **arrays):
        router.capture(function, *examples).save("rows.ops")
        for name, array in arrays.items():
            np.save(f"{name}.npy", array)
            options += ("--input", f"{name}={name}.npy")
        return opstream("replay", "rows.ops", "--batch-size", str(size), "--output", "out.npz", *options, status=status)

    return run


@pytest.mark.parametrize("rows", [0, 1, 4, 8, 23])
@pytest.mark.parametrize("order", ["C", "F"])
def test_every_row_comes_out_once(replay, normal, rows, order, monkeypatch):
    monkeypatch.setattr(batches, "_BLOCK_BYTES", 100)  # Two batches to a block.
    x = np.asarray(np.round(normal(rows, 3) * 9), ">f4", order=order)
    result = replay(lambda x: {"twice": x * 2, "more": [x.sum(1), x > 0]}, [ROWS], "--json", x=x)
    expected = {"twice": x * 2, "more.0": x.sum(1), "more.1": x > 0}
    report = json.loads(result.stdout)
    assert (report["rows"], report["batches"], list(saved())) == (rows, (rows + 3) // 4, list(expected))
    for output, (name, array) in zip(report["outputs"], expected.items(), strict=True):
        assert_array_equal(saved()[name], array, strict=True)
        statistics = [array.min(), array.mean(dtype=np.float64), array.max()] if rows else [None] * 3
        assert [output[key] for key in ("shape", "min", "mean", "max")] == [list(array.shape), *statistics]


def test_a_short_batch_is_filled_with_rows_that_are_valid(replay):
    table, spec = np.array([[5.0], [7.0]], np.float32), ir.Spec((4,), "i64")
    result = replay(lambda ids: ops.embedding(table, ids * 3 - 30), [spec], ids=np.full(5, 10))
    assert saved()["output"].tolist() == [[5]] * 5
    assert "over 5 rows in 2 batches" in result.stdout


def test_inputs_without_rows_go_whole_to_every_batch(replay, normal):
    x, y, w, k = (
        np.round(normal(6, 3) * 9),
        np.arange(6, dtype=np.float32),
        np.eye(3, 2, dtype=np.float32),
        np.float32(3),
    )
    replay(lambda x, y, w, k: x @ w * k + y[:, None], [ROWS, y[:4], w, k], x=x, y=y, w=w, k=k)
    assert_array_equal(saved()["output"], x @ w * k + y[:, None], strict=True)
    assert "'w' must be f32[3,2]" in replay(lambda x, w: x @ w, [ROWS, w], status=2, x=x, w=w[:1]).stderr


def test_an_input_that_may_be_rows_or_not_must_be_declared(replay):
    x, bias = np.ones((6, 4), np.float32), np.arange(4, dtype=np.float32)
    arguments = lambda x, bias: x + bias, [x[:4], bias]
    assert "'x' has 6, 'bias' has 4; if every" in replay(*arguments, status=2, x=x, bias=bias).stderr
    replay(*arguments, "--whole", "bias", x=x, bias=bias)
    assert_array_equal(saved()["output"], x + bias, strict=True)


@pytest.mark.parametrize("stored_as", [ml_dtypes.bfloat16, np.float32])
def test_bf16_goes_in_and_out_exactly(replay, stored_as):
    replay(lambda x: x * 2, [ir.Spec((4,), "bf16")], x=np.arange(7).astype(stored_as))
    assert_array_equal(saved()["output"], np.arange(7, dtype=np.float32) * 2, strict=True)


@pytest.mark.parametrize(
    ("function", "options", "size", "x", "message"),
    [
        (ops.neg, (), 8, np.zeros((16, 3), "f4"), "captured with batches of 4"),
        (ops.neg, (), 2, np.zeros((4, 3), "f4"), "use --batch-size 4"),
        (ops.neg, (), 4, np.zeros((8, 5), "f4"), "[8, 5]; only the first axis may differ"),
        (ops.neg, (), 4, np.float32(1), "only the first axis may differ"),
        (ops.neg, (), 4, np.full((8, 3), 1e39), "overflows f32"),
        (lambda x: x.sum(0), (), 4, np.zeros((8, 3), "f4"), "output 'output' (f32[3]) has not one row"),
        (ops.neg, ("--whole", "x"), 4, np.zeros((4, 3), "f4"), "needs an --input"),
        (ops.neg, ("--whole", "y"), 4, np.zeros((8, 3), "f4"), "no input 'y'"),
        (ops.neg, ("--check-finite",), 4, np.zeros((8, 3), "f4"), "one run"),
    ],
)
def test_what_cannot_be_batched_is_refused(replay, function, options, size, x, message):
    assert message in replay(lambda x: function(x), [ROWS], *options, size=size, status=2, x=x).stderr
    assert not os.path.exists("out.npz")


def test_a_failure_midway_names_its_batch_and_keeps_the_old_file(replay, folder):
    table, ids = np.ones((2, 1), np.float32), np.array([0] * 9 + [5])
    (folder / "out.npz").write_text("old")
    result = replay(lambda ids: (ops.embedding(table, ids), ids), [ids[:4]], status=3, ids=ids)
    assert "batch 2: " in result.stderr
    assert (folder / "out.npz").read_text() == "old"
    assert sorted(os.listdir()) == ["dense.ops", "ids.npy", "out.npz", "rows.ops", "x.npy"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_memory_does_not_grow_with_the_rows():
    router.capture(lambda x: (x + 1, x - 1), ir.Spec((256, 1024), "f32")).save("wide.ops")
    program = "from router.cli import main; main(standalone_mode=False); print(open('/proc/self/status').read())"

    def peak_mib(rows):
        np.lib.format.open_memmap("x.npy", "w+", np.float32, (rows, 1024))
        arguments = "replay wide.ops --input x.npy --batch-size 256 --output out.npz"
        output = subprocess.check_output([sys.executable, "-c", program, *arguments.split()], text=True)
        assert os.path.getsize("out.npz") > 2 * 4096 * rows
        os.remove("out.npz")
        return int(output.partition("VmHWM:")[2].split()[0]) >> 10

    assert peak_mib(40_000) - peak_mib(4_000) < 40  # The input grows by 140 MiB, and so does each output.
