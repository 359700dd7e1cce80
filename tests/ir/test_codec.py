"""Saving and loading sound streams."""

import os
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ir
import router
from ir.files import atomic_write
from router import ops

DTYPES = ["f16", "bf16", "f32", "f64", "i8", "i16", "i32", "i64", "u8", "bool"]

PROGRAM = """
import sys
import numpy as np
import router

for _ in range(int(sys.argv[1])):
    router.Client().tensor([1.0]) + 1
weight = np.arange(6, dtype=np.float32).reshape(3, 2)
graph = router.capture(lambda x: {"b": router.ops.linear(x, weight), "a": x * 2}, np.zeros((1, 3), np.float32))
graph.save("program.ops")
"""


@pytest.mark.parametrize("mmap", [False, True])
def test_a_loaded_graph_prints_and_runs_as_the_saved_one(dense, client, tmp_path, mmap):
    dense.graph.save(tmp_path / "dense.ops")
    loaded = ir.load(tmp_path / "dense.ops", mmap=mmap)
    assert str(loaded) == str(dense.graph)
    assert_array_equal(client.run(loaded, dense.x).numpy(), dense.expected, strict=True)


def test_bytes_and_files_are_one_format(dense, tmp_path):
    dense.graph.save(str(tmp_path / "dense.ops"))
    data = (tmp_path / "dense.ops").read_bytes()
    assert data == ir.dumps(dense.graph) == ir.dumps(ir.loads(data))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
def test_constants_keep_their_dtype_shape_and_bits(dtype, shape):
    array = np.arange(1, 1 + np.prod(shape)).reshape(shape).astype(ir.DType(dtype).numpy)
    graph = router.capture(lambda mask: ops.where(mask, array, array), ir.Spec(shape, "bool"))
    (constant,) = ir.loads(ir.dumps(graph)).constants.values()
    assert_array_equal(constant.numpy(), array, strict=True)


@pytest.mark.parametrize("scalar", [0.1, -0.0, 1e-300, float("inf"), float("nan")])
def test_scalars_keep_their_bits(client, scalar):
    graph = ir.loads(ir.dumps(router.capture(lambda x: x * scalar, np.ones(1))))
    assert client.run(graph, np.ones(1)).numpy().tobytes() == np.float64(scalar).tobytes()


def test_weights_are_stored_raw_and_aligned(dense):
    data = ir.dumps(dense.graph)
    assert data.index(dense.weight.astype("<f4").tobytes()) % 64 == 0
    assert data.index(dense.bias.astype("<f4").tobytes()) % 64 == 0


def test_the_same_program_saves_the_same_bytes_wherever_it_runs(tmp_path):
    saved = []
    for seed in ("1", "7"):
        folder = tmp_path / seed
        folder.mkdir()
        (folder / "program.py").write_text(PROGRAM)
        command = [sys.executable, folder / "program.py", seed]
        subprocess.run(command, cwd=folder, env=os.environ | {"PYTHONHASHSEED": seed}, check=True)
        saved.append((folder / "program.ops").read_bytes())
    assert saved[0] == saved[1]
    assert b"program.py" in saved[0]
    assert b"ir.ops" not in saved[0]


def test_origins_can_be_left_out(dense, tmp_path):
    dense.graph.save(tmp_path / "bare.ops", origins=False)
    assert b"conftest" not in (tmp_path / "bare.ops").read_bytes()
    assert [op.origin for op in ir.load(tmp_path / "bare.ops").ops] == [None] * 3


def test_loads_does_not_depend_on_the_callers_buffer(dense, client):
    data = bytearray(ir.dumps(dense.graph))
    graph = ir.loads(data)
    data[:] = bytes(len(data))
    assert_array_equal(client.run(graph, dense.x).numpy(), dense.expected)


def test_mapping_does_not_copy_the_weights(tmp_path):
    weight = np.ones(1 << 22, np.float32)
    router.capture(lambda x: x + weight, weight).save(tmp_path / "wide.ops")
    tracemalloc.start()
    graph = ir.load(tmp_path / "wide.ops", mmap=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < weight.nbytes / 16
    assert [constant.numpy().sum() for constant in graph.constants.values()] == [weight.size]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows can't replace a mapped file")
def test_a_mapped_graph_can_be_saved_over_its_own_file(dense, client, tmp_path):
    path = tmp_path / "dense.ops"
    dense.graph.save(path)
    mapped = ir.load(path, mmap=True)
    mapped.save(path, origins=False)
    for graph in (mapped, ir.load(path)):
        assert_array_equal(client.run(graph, dense.x).numpy(), dense.expected)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file size")
def test_a_save_that_runs_out_of_room_keeps_the_old_file(tmp_path):
    (tmp_path / "program.ops").write_bytes(b"old")
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    command = [sys.executable, "-B", "-c", limit + PROGRAM, "0"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "too large" in result.stderr
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"program.ops": b"old"}


def test_an_interrupted_write_leaves_nothing_behind(tmp_path):
    def write():
        with atomic_write(tmp_path / "new.ops") as file:
            file.write(b"half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write()
    assert list(tmp_path.iterdir()) == []


def test_a_saved_file_has_ordinary_permissions(dense, tmp_path):
    (tmp_path / "plain").touch()
    dense.graph.save(tmp_path / "dense.ops")
    assert (tmp_path / "dense.ops").stat().st_mode == (tmp_path / "plain").stat().st_mode
