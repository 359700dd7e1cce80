"""Threads, processes, the cache on disk, and settings."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ir
import router
from router import Client, ops
from runners.numba.compiler.emitters import code_for
from runners.numba.compiler.weights import Weights


@pytest.fixture
def layer(normal):
    """A graph, inputs for it, and its results. Whole numbers make them exact."""
    weight, inputs = normal(150, 130).round(), normal(6, 200, 150).round()
    graph = router.capture(lambda x: ops.relu(ops.linear(x, weight)), inputs[0])
    return graph, inputs, (inputs @ weight).clip(0)


def test_threads_that_share_a_runner_get_their_own_results(runner, layer):
    graph, inputs, expected = layer

    def replay(index):
        with Client(runner) as client:
            for _ in range(40):
                assert_array_equal(client.run(graph, inputs[index]), expected[index])
                assert_array_equal(ops.softmax(client.tensor(np.full((64, 512), index + 0.5)), -1), 1 / 512)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(replay, range(6)))
    assert not runner.fallbacks


def test_a_server_hosts_it(serve, layer):
    graph, inputs, expected = layer
    with Client(serve("--runner", "numba").address) as client:
        assert_array_equal(client.run(graph, inputs[0]), expected[0])


def test_the_result_is_the_same_on_any_number_of_threads(normal):
    x, weight = normal(3, 40, 33, 31), normal(50, 40, 3, 3)
    results = []
    for spec in ("numba:1", "numba:2", "numba:5"):
        with Client(spec) as client:
            y = ops.conv2d(client.tensor(x), weight)
            results.append(y.numpy().tobytes() + ops.conv2d_weight_backward(x, weight, y).numpy().tobytes())
    assert results[0] == results[1] == results[2]


@pytest.mark.parametrize("spec", ["numba:0", "numba:-1", "numba:many", "numba:99999"])
def test_a_bad_count_of_threads(spec):
    with pytest.raises(ir.OpstreamError, match="count of threads"):
        Client(spec)


def test_a_weight_is_packed_once_however_often_it_is_used(runner, monkeypatch):
    packings = []
    make = Weights._made
    monkeypatch.setattr(Weights, "_made", lambda *arguments: packings.append(1) or make(*arguments))
    x, weight = np.ones((8, 16), np.float32), np.eye(16, dtype=np.float32) * 2
    graph = router.capture(lambda x: ops.linear(ops.linear(ops.linear(x, weight), weight), weight), x)
    with Client(runner) as client:
        for _ in range(3):
            assert_array_equal(client.run(graph, x), 8)
    assert len(packings) == 1


def test_layers_of_one_form_share_a_program_but_not_their_weights(runner, normal):
    """The infinite weight sends its own layer to NumPy, and no other."""
    x, weights = normal(1, 8, 5, 5).round(), normal(3, 8, 1, 3, 3).round()
    weights[1, 0, 0, 0, 0] = np.inf

    def layers(x):
        return [ops.conv2d(x, weight, padding=1, groups=8) for weight in weights]

    with Client(runner) as client, Client("numpy") as reference:
        for found, expected in zip(client.run(router.capture(layers, x), x), layers(reference.tensor(x)), strict=True):
            assert_array_equal(found, expected)
    assert runner.programs == runner.fallbacks == [["conv2d"]]


def test_other_batch_sizes_need_no_new_code(runner, normal):
    """Some of these counts of rows leave a tile partly empty, and must not read or write past the last row."""
    weight, bias = normal(40, 64).round(), normal(64).round()
    with Client(runner) as client:
        compilations = set()
        for batch, length in [(8, 16), (1, 13), (1, 19), (2, 7), (1, 25), (3, 11), (1, 49)]:
            x, scale = normal(batch, length, 40).round(), normal(length, 40).round()
            graph = router.capture(lambda x, scale: ops.linear(x * scale, weight, bias), x, scale)
            assert_array_equal(client.run(graph, x, scale), (x * scale) @ weight + bias)
            compilations.add(code_for.cache_info().misses)
    assert len(compilations) == 1
    assert not runner.fallbacks


PROGRAM = """
import os, numpy as np
from router import Client, ops
from runners.numba.compiler import machine

compile, count = machine._object_code, []
machine._object_code = lambda text: count.append(1) or compile(text)

def work():
    with Client("numba") as client:
        assert (ops.linear(client.tensor(np.ones((300, 200))), np.ones((200, 100))).numpy() == 200).all()

work()
"""


def run(cache, ending="print(len(count))"):
    settings = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
    command = [sys.executable, "-c", PROGRAM + ending]
    return int(subprocess.run(command, env=settings, stdout=subprocess.PIPE, check=True, timeout=300).stdout)


def test_code_is_kept_on_disk_and_made_again_if_that_is_damaged(tmp_path):
    compiled = run(tmp_path)
    files = sorted(tmp_path.glob("opstream/*"))
    assert len(files) == compiled > 2
    assert run(tmp_path) == 0
    files[0].write_bytes(files[0].read_bytes()[:-40])
    files[1].write_bytes(files[2].read_bytes())
    assert run(tmp_path) == 2


def test_a_cache_that_cannot_be_written_is_done_without(tmp_path):
    (tmp_path / "file").touch()
    assert run(tmp_path / "file") > 0


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_it_works_on_both_sides_of_a_fork(tmp_path):
    assert run(tmp_path, "child = os.fork()\nwork()\nprint(os.waitpid(child, 0)[1]) if child else os._exit(0)") == 0


FAR_APART = """
import ctypes, mmap

def address(memory):
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))

x = np.linspace(1, 2, 1 << 16, dtype=np.float32)
pages, weights, kept = [mmap.mmap(-1, mmap.PAGESIZE) for _ in range(3000)], mmap.mmap(-1, 3 << 30), []
with Client("numba") as client:
    for name in ["exp", "log", "tanh", "log1p"]:
        for size in [mmap.PAGESIZE << power for power in range(16, -1, -1)]:  # Fill each gap above the weights.
            while len(kept) < 10_000 and address(filler := mmap.mmap(-1, size)) > address(weights):
                kept.append(filler)
        pages.pop(0).close()  # A part of the next kernel goes in this hole, and the rest below the weights.
        np.testing.assert_allclose(getattr(ops, name)(client.tensor(x)), getattr(np, name)(x), rtol=1e-6)
print(len(count))
"""


def test_a_kernel_loads_when_its_parts_land_gigabytes_apart(tmp_path):
    assert run(tmp_path, FAR_APART) > 4
