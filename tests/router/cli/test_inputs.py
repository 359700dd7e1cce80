"""Arrays as `--input` takes them: in each format and dtype, from files and pipes, whole and in batches."""

import io
import json
import zipfile

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_array_equal

import ir
import router
from router.cli import batches


def written_by(save):
    def encode(**arrays):
        save(buffer := io.BytesIO(), **arrays)
        return buffer.getvalue()

    return encode


FORMATS = {
    "npy": written_by(lambda file, x: np.save(file, x)),
    "npz": written_by(np.savez),
    "compressed": written_by(np.savez_compressed),
    "safetensors": lambda **arrays: safetensors.numpy.save(arrays),
}
ARCHIVES = ["npz", "safetensors"]


@pytest.fixture
def echo(opstream):
    """Replays a graph that gives back its input, of two rows or of `shape`, on the file "in"."""

    def run(dtype, *options, shape=(2,), status=0):
        router.capture(lambda x: x, ir.Spec(shape, dtype)).save("echo.ops")
        return opstream("replay", "echo.ops", "--input", "in", "--output", "out.npy", *options, status=status).stderr

    return run


@pytest.mark.parametrize("dtype", ir.DType)
@pytest.mark.parametrize("form", FORMATS)
def test_each_format_gives_each_dtype(echo, folder, form, dtype):
    for shape in [(2, 3), (), (0, 3)]:
        values = (np.arange(np.prod(shape)) + 1).reshape(shape)
        (folder / "in").write_bytes(FORMATS[form](x=values.astype(dtype.numpy)))
        assert echo(dtype, shape=shape) == ""
        assert_array_equal(np.load("out.npy"), values > 0 if dtype == "bool" else values)


@pytest.mark.parametrize("through_pipe", [False, True])
@pytest.mark.parametrize(("rows", "width"), [(0, 3), (7, 3), (7, 0)])
@pytest.mark.parametrize("form", FORMATS)
def test_each_format_is_cut_into_batches(echo, folder, pipe, monkeypatch, form, rows, width, through_pipe):
    monkeypatch.setattr(batches, "_BLOCK_BYTES", 1)
    x = np.arange(rows * width).reshape(rows, width) / 10
    data = FORMATS[form](x=x)
    _ = pipe("in", data) if through_pipe else (folder / "in").write_bytes(data)
    assert echo("f32", "--batch-size", "2", shape=(2, width)).count("rounded") == bool(x.size)
    assert_array_equal(np.load("out.npy"), x.astype(np.float32), strict=True)


@pytest.mark.parametrize(
    ("given", "dtype", "expected", "rounds"),
    [
        (np.array([1.5, -np.inf]), "f32", [1.5, -np.inf], False),
        (np.array([np.nan, 2], ">f8"), "f16", [np.nan, 2], False),
        (np.array([1 + 2.0**-30, 1e-60]), "f32", [1, 0], True),
        (np.array([65519.0, 0]), "f16", [65504, 0], True),
        (np.array([257.0, 1]), "bf16", [256, 1], True),
        (np.array([257, 1], np.float16), "bf16", [256, 1], True),
        (np.array([1.5, 3], ml_dtypes.bfloat16), "f16", [1.5, 3], False),
        (np.array([1.5, 3], np.float32), "f64", [1.5, 3], False),
        (np.array([2**31 - 1, -(2**31)]), "i32", [2**31 - 1, -(2**31)], False),
        (np.array([2**63 - 1, 0], np.uint64), "i64", [2**63 - 1, 0], False),
        (np.array([2**24, 3]), "f32", [2**24, 3], False),
        (np.array([2**24 + 1, 3]), "f32", [2**24, 3], True),
        (np.array([7.0, -1.0]), "i8", [7, -1], False),
        (np.array([1, 0]), "bool", [True, False], False),
        (np.array([True, False]), "i64", [1, 0], False),
    ],
)
def test_another_dtype_is_converted_and_rounding_is_mentioned(echo, folder, given, dtype, expected, rounds):
    (folder / "in").write_bytes(FORMATS["npy"](x=given))
    message = echo(dtype)
    assert (f"rounded to {dtype}" in message) if rounds else not message
    saved_as = np.float32 if dtype == "bf16" else ir.DType(dtype).numpy
    assert_array_equal(np.load("out.npy"), np.array(expected, saved_as), strict=True)


@pytest.mark.parametrize("options", [(), ("--batch-size", "2")])
@pytest.mark.parametrize(
    ("value", "dtype", "problem"),
    [
        (1e39, "f32", "1e+39, which overflows f32"),
        (-1e39, "bf16", "overflows bf16"),
        (65520.0, "f16", "overflows f16"),
        (70000, "f16", "70000, which overflows f16"),
        (2**31, "i32", "2147483648, which overflows i32"),
        (-1, "u8", "overflows u8"),
        (2.0**63, "i64", "overflows i64"),
        (np.uint64(2**63), "i64", "overflows i64"),
        (2, "bool", "overflows bool"),
        (1.5, "i32", "not a whole number"),
        (np.nan, "i32", "not a whole number"),
        (np.inf, "i64", "not a whole number"),
        (1j, "f32", "complex128"),
    ],
)
def test_a_value_that_does_not_fit_is_refused(echo, folder, monkeypatch, value, dtype, problem, options):
    monkeypatch.setattr(batches, "_BLOCK_BYTES", 1)
    x = np.zeros(5 if options else 2, np.asarray(value).dtype)
    x[-1] = value
    (folder / "in").write_bytes(FORMATS["npy"](x=x))
    assert problem in echo(dtype, *options, status=2)
    assert not (folder / "out.npy").exists()


@pytest.mark.parametrize("form", FORMATS)
def test_a_cut_off_or_damaged_file_is_bad_input(echo, folder, form):
    data = FORMATS[form](x=np.float32([1, 2]))
    for length in range(0, len(data), 13):
        (folder / "in").write_bytes(data[:length])
        assert "can't read in: " in echo("f32", status=2)
    if form == "npz":
        (folder / "in").write_bytes(data.replace(np.float32(2).tobytes(), np.float32(3).tobytes()))
        assert "damaged" in echo("f32", status=2)


def test_files_of_other_kinds_are_named(echo, folder):
    with zipfile.ZipFile("in", "w") as archive:
        archive.writestr("model/data.pkl", b"")
    assert "PyTorch checkpoint" in echo("f32", status=2)
    (folder / "in").write_bytes(FORMATS["npz"](x=np.array([None, None])))
    assert "pickled" in echo("f32", status=2)
    header = json.dumps({"x": {"dtype": "F8_E4M3", "shape": [2], "data_offsets": [0, 2]}}).encode()
    (folder / "in").write_bytes(len(header).to_bytes(8, "little") + header + bytes(2))
    assert "F8_E4M3" in echo("f32", status=2)


@pytest.mark.parametrize(
    ("inputs", "difference"),
    [("in", 4), ("a=in b=in", 4), ("a=in:b b=./in:a", -4), ("a=in:c:0 b=in", 99)],
)
@pytest.mark.parametrize("form", ARCHIVES)
def test_an_archive_gives_its_arrays_by_name_even_through_a_pipe(opstream, pipe, form, inputs, difference):
    router.capture(lambda a, b: a - b, ir.Spec((1,)), ir.Spec((1,))).save("sub.ops")
    pipe("in", FORMATS[form](**{"b": np.float32([1]), "a": np.float32([5]), "c:0": np.float32([100])}))
    result = opstream("replay", "sub.ops", "--output", "out.npy", *(f"--input={one}" for one in inputs.split()))
    assert np.load("out.npy").tolist() == [difference]
    assert ("no input for 'c:0'" in result.stderr) == (inputs == "in")


@pytest.mark.parametrize(("given", "problem"), [("x.npy", "is not NAME=FILE"), ("other.npz", "has only 'c'")])
def test_a_file_that_names_no_input_is_refused(opstream, given, problem):
    router.capture(lambda a, b: a - b, ir.Spec((1,)), ir.Spec((1,))).save("sub.ops")
    np.savez("other.npz", c=np.ones(1))
    assert problem in opstream("profile", "sub.ops", "--input", given, status=2).stderr


@pytest.mark.parametrize("suffix", ["npy", *ARCHIVES])
def test_one_replays_output_is_the_nexts_input(opstream, dense, suffix):
    router.capture(lambda x: x + 1, dense.x).save("add.ops")
    opstream("replay", "add.ops", "--input", "x.npy", "--output", f"first.{suffix}")
    opstream("replay", "add.ops", "--input", f"first.{suffix}", "--output", "second.npy")
    assert_array_equal(np.load("second.npy"), dense.x + 2, strict=True)


@pytest.mark.parametrize("line", ["compare --runner numpy", "profile", "view --profile"])
def test_the_other_commands_take_the_same_inputs(opstream, pipe, dense, line):
    pipe("in", FORMATS["npz"](x=dense.x + np.float64(0.1)))
    assert "rounded to f32" in opstream(*line.split(), "dense.ops", "--input", "in").stderr


def test_standard_input_may_be_a_pipe_or_a_file(shell, dense):
    replay = "opstream replay dense.ops --input /dev/stdin --output"
    assert shell(f"cat x.npy | {replay} a.npy && {replay} b.npy <x.npy").returncode == 0
    assert_array_equal([np.load("a.npy"), np.load("b.npy")], [dense.expected] * 2)


def test_one_pipe_cannot_hold_both_the_stream_and_an_input(opstream, folder, pipe):
    pipe("in", (folder / "dense.ops").read_bytes())
    assert "the stream came from there" in opstream("replay", "in", "--input", "in", status=2).stderr


def test_an_endless_device_is_refused(opstream):
    assert "not written by" in opstream("replay", "dense.ops", "--input", "/dev/zero", status=2).stderr
