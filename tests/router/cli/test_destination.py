"""What holds for every file that a command writes."""

import io
import json
import os
import stat
import sys

import numpy as np
import onnx
import pytest
import safetensors.numpy
from numpy.testing import assert_array_equal

import ir
import router
import runners


def holds_outputs(data):
    return np.load(io.BytesIO(data))["output"].shape == (2, 2)


WRITERS = {
    "replay dense.ops --input x.npy --output": holds_outputs,
    "replay dense.ops --input x.npy --batch-size 2 --output": holds_outputs,
    "view dense.ops --profile --input x.npy --output": lambda data: data.endswith(b"</html>\n"),
    "profile dense.ops --input x.npy --trace": lambda data: "traceEvents" in json.loads(data),
    "compare dense.ops --runner faulty --input x.npy --reproducer": lambda data: ir.loads(data).ops[0].name == "relu",
    "export dense.ops": lambda data: onnx.load_from_string(data).graph.input[0].name == "x",
    "import model.onnx": lambda data: list(ir.loads(data).inputs) == ["x"],
}
each_writer = pytest.mark.parametrize("line", WRITERS)


@pytest.fixture
def write(opstream, dense, monkeypatch):
    """Runs one of WRITERS. Its comparison finds a difference, so that there is a reproducer to save."""

    class Faulty(runners.NumpyRunner): ...

    Faulty.kernel(ir.ReluOpIr)(lambda op, x: x)
    router.to_onnx(dense.graph, "model.onnx")
    monkeypatch.setattr(
        "router.cli.compare.compare", lambda graph, arrays, *_, **__: router.compare(graph, arrays, ("numpy", Faulty()))
    )

    def run(line, destination, status=None):
        return opstream(*line.split(), destination, status=int("compare" in line) if status is None else status)

    return run


def files(folder):
    return {path: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@each_writer
def test_no_input_is_overwritten_under_any_name(write, folder, line):
    os.symlink(".", "here")
    for source in {"dense.ops", "x.npy", "model.onnx"} & set(line.split()):
        os.symlink(source, f"soft-{source}")
        os.link(source, f"hard-{source}")
        before = files(folder)
        for start in ("", "./", f"{folder}/", "soft-", "hard-", "here/", "absent/../", f"{source}/../"):
            assert "the file being read" in write(line, start + source, status=2).stderr
        assert files(folder) == before


def test_an_archive_of_inputs_is_not_overwritten(opstream, dense):
    np.savez("io.npz", x=dense.x)
    assert "being read" in opstream("replay", "dense.ops", "--input=x=io.npz:x", "--output=io.npz", status=2).stderr


def test_the_weights_beside_a_model_are_not_overwritten(opstream, folder, dense):
    onnx.save(router.to_onnx(dense.graph), "m.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    onnx.save(onnx.load("m.onnx"), "n.onnx", save_as_external_data=True, location="old.onnx.data", size_threshold=0)
    dense.graph.save("big.onnx.data")
    before = files(folder)
    assert "being read" in opstream("import", "m.onnx", "weights", status=2).stderr
    assert "being read" in opstream("export", "big.onnx.data", "big.onnx", status=2).stderr
    assert "being read" in opstream("export", "n.onnx", "old.onnx", status=2).stderr
    assert files(folder) == before
    opstream("import", "m.onnx", "dense.ops")


@each_writer
def test_a_named_pipe_gets_the_whole_file(write, pipe, line):
    reader = pipe("out")
    write(line, "out")
    assert WRITERS[line](reader.result(60))
    assert stat.S_ISFIFO(os.stat("out").st_mode)


@each_writer
def test_the_null_device_takes_anything(write, device, line):
    write(line, null := device("null"))
    assert stat.S_ISCHR(os.stat(null).st_mode)


@each_writer
@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_device_is_a_failed_run(write, device, line):
    assert "full: No space left" in write(line, full := device("full"), status=3).stderr
    assert stat.S_ISCHR(os.stat(full).st_mode)


@pytest.mark.parametrize("spelling", ["absent/../out", "out/", "out/."])
def test_a_path_that_only_resolves_to_a_pipe_does_not_replace_it(dense, spelling):
    os.mkfifo("out")
    with pytest.raises(OSError, match="out"):
        dense.graph.save(spelling)
    assert stat.S_ISFIFO(os.stat("out").st_mode)


@each_writer
def test_an_open_descriptor_is_written_where_it_stands(write, folder, line):
    with open("log", "ab", buffering=0) as log:
        log.write(b"before")
        write(line, f"/dev/fd/{log.fileno()}")
        log.write(b"after")
    data = (folder / "log").read_bytes()
    assert (data[:6], data[-5:]) == (b"before", b"after")
    assert WRITERS[line](data[6:-5])


@pytest.mark.parametrize("ending", ["/dev/stdout | cat >out.npz", "/dev/stdout >out.npz", "out.npz >out.npz"])
def test_data_on_standard_output_sends_the_report_to_standard_error(shell, folder, dense, ending):
    result = shell(f"opstream replay dense.ops --input x.npy --output {ending}")
    assert b"Ran 3 ops" in result.stderr
    data = (folder / "out.npz").read_bytes()
    assert b"Ran 3 ops" not in data
    assert_array_equal(np.load(io.BytesIO(data))["output"], dense.expected, strict=True)


def test_data_and_json_cannot_share_standard_output(shell):
    result = shell("opstream view dense.ops --json --output /dev/stdout")
    assert (result.returncode, result.stdout) == (2, b"")
    assert b"--json" in result.stderr


def test_a_recording_and_its_program_cannot_share_standard_output(shell):
    result = shell("opstream record --output /dev/stdout -m this")
    assert (result.returncode, result.stdout) == (2, b"")
    assert b"where the program prints" in result.stderr


@pytest.mark.parametrize("options", [(), ("--batch-size", "2")])
def test_the_suffix_decides_the_format(opstream, folder, dense, options):
    def replay(stream, output, status=0):
        return opstream("replay", stream, "--input", "x.npy", *options, "--output", output, status=status).stderr

    for name in ("out.npy", "OUT.NPY"):
        assert replay("dense.ops", name) == ""
        assert_array_equal(np.load(name), dense.expected, strict=True)
    assert "in the .npz format" in replay("dense.ops", "out.csv")
    assert holds_outputs((folder / "out.csv").read_bytes())

    router.capture(lambda x: {dtype.value: x.abs().cast(dtype) for dtype in ir.DType}, dense.x).save("all.ops")
    assert "10 outputs" in replay("all.ops", "all.npy", status=2)
    replay("all.ops", "all.safetensors")
    saved = safetensors.numpy.load_file("all.safetensors")
    assert saved.keys() == set(ir.DType)
    for dtype in ir.DType:
        assert_array_equal(saved[dtype], np.abs(dense.x).astype(dtype.numpy), strict=True)

    router.capture(lambda x: {"__metadata__": x}, dense.x).save("odd.ops")
    assert "reserves" in replay("odd.ops", "odd.safetensors", status=2)


def test_a_suffix_that_promises_another_format_is_mentioned(opstream):
    assert "cannot write .svg" in opstream("view", "dense.ops", "--output", "graph.svg").stderr


@pytest.mark.parametrize("line", [line for line in WRITERS if line.startswith(("replay", "view", "profile"))])
def test_a_file_of_routes_is_not_overwritten(opstream, folder, line):
    opstream("tune", "dense.ops", "--runner", "numpy", "--output", "routes.json")
    before = files(folder)
    assert "the file being read" in opstream(*line.split(), "routes.json", "--routes", "routes.json", status=2).stderr
    assert files(folder) == before
