"""Streams built by hand from the format's description, so that their checksums hold whatever they say."""

import struct
import tracemalloc

import msgpack
import pytest
import xxhash

import ir

RECORDS, TENSOR, END = 1, 2, 3
INPUT = ["input", "x", [0, "f32", [2]]]
SPLIT = ["type", "split", [["x", "input"], ["sizes", "option"], ["dim", "option"], ["parts", "outputs"]]]


def stream(*frames, version=1):
    """Each frame is a kind and a payload, and may add the length that it claims."""
    data = b"\x89OPSTRM\n" + struct.pack("<I", version)
    for kind, payload, *claimed in (*frames, (END, b"")):
        offset, length = len(data), claimed[0] if claimed else len(payload)
        data += struct.pack("<IQI", kind, length, xxhash.xxh32_intdigest(struct.pack("<IQQ", kind, length, offset)))
        data += bytes(-len(data) % 64 if kind == TENSOR else 0)
        data += payload + struct.pack("<Q", xxhash.xxh3_64_intdigest(payload, offset))
    return data


def records(*items):
    return RECORDS, msgpack.packb(items)


def one_op(name="relu", operand=0, shape=(2,), extra=()):
    fields = [["x", "input"], ["out", "output"], *extra]
    op = [0, None, operand, [1, "f32", shape], *(1 for _ in extra)]
    return stream(records(INPUT, ["type", name, fields], op, ["output", "y", 1, False]))


def stand_in(shape=(2,)):
    fields = [["operands", "inputs"], ["results", "inputs"], ["outs", "outputs"]]
    origin = ["origin", 0, "train.py", 7, "fc/<backward>/<step 3>"]
    op = [0, 0, [], [0], [[1, "f32", shape]]]
    return stream(records(INPUT, ["type", "lib.op", fields], origin, op, ["output", "y", 1, False]))


def test_a_stand_in_built_by_hand_gives_its_results_and_keeps_its_marks(client):
    graph = ir.loads(ir.dumps(ir.loads(stand_in())))
    assert client.run(graph, client.tensor([-1, 2], "f32")).numpy().tolist() == [-1, 2]
    assert (graph.ops[0].origin.scope, graph.ops[0].origin.backward, graph.ops[0].origin.step) == ("fc", True, 3)


def test_only_a_stored_value_makes_a_file_of_format_2():
    data = stream(records(INPUT, ["value", 0, "why"]), (TENSOR, struct.pack("<2f", 3, 4)), version=2)
    saved = ir.dumps(ir.loads(data))
    assert [(value.label, value.numpy().tolist()) for value in ir.loads(saved).stored.values()] == [("why", [3, 4])]
    assert (saved[8], ir.dumps(ir.loads(stand_in()))[8]) == (2, 1)


def test_a_stream_built_by_hand_runs(client):
    assert client.run(ir.loads(one_op()), client.tensor([-1, 2], "f32")).numpy().tolist() == [0, 2]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        pytest.param(stream(version=3), "version 3.*version 1 to 2; upgrade", id="newer format"),
        pytest.param(one_op(extra=[["slope", "option"]]), "slope", id="unknown field"),
        pytest.param(stream(records(INPUT, ["value", 0, ""])), "out of place", id="a stored value in format 1"),
        pytest.param(stream(records(["value", 3, ""]), version=2), "handle 3", id="a stored value of nothing"),
        pytest.param(stand_in(shape=[3]), "types of its recorded results", id="a stand-in with a false shape"),
        pytest.param(one_op(operand=7), "handle 7", id="undefined handle"),
        pytest.param(one_op(shape=(3,)), r"rule gives f32\[2\]", id="false shape"),
        pytest.param(stream(records(INPUT, INPUT)), "out of place", id="input twice"),
        pytest.param(stream(records(["input", "x", [0, "f32", [-1]]])), "negative", id="negative size"),
        pytest.param(stream(records(INPUT, SPLIT, [0, None, 0, [1, 1], 0, []])), "fewer outputs", id="outputs missing"),
        pytest.param(stream((RECORDS, records(["x" * 999])[1] + b"\0")), "bytes follow", id="bytes after records"),
        pytest.param(stream((RECORDS, b"\xc1")), "malformed", id="not msgpack"),
        pytest.param(stream((TENSOR, b"1234")), "without a record", id="stray tensor"),
    ],
)
def test_sound_checksums_do_not_excuse_a_record(data, message):
    with pytest.raises(ir.FormatError, match=message):
        ir.loads(data)


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize(
    "frames",
    [
        [(RECORDS, b"", 2**23)],
        [(RECORDS, b"", 2**64 - 1)],
        [(RECORDS, b"\xdd\x10\x00\x00\x00")],
        [(RECORDS, b"\xdc\x80\x00" * 1000 + bytes(2**15))],
        [records(["constant", "w", [0, "u8", [2**30]]]), (TENSOR, b"", 2**30)],
        [records(["constant", "w", [0, "u8", [2**50]]]), (TENSOR, b"1234")],
    ],
    ids=["records", "largest length", "msgpack array", "nested arrays", "tensor frame", "tensor shape"],
)
def test_a_huge_claim_is_refused_before_anything_is_allocated(tmp_path, frames, mmap):
    (tmp_path / "tiny.ops").write_bytes(stream(*frames))
    tracemalloc.start()
    with pytest.raises(ir.FormatError):
        ir.load(tmp_path / "tiny.ops", mmap=mmap)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 20


def test_an_op_that_is_not_installed_can_be_read_and_saved():
    graph = ir.loads(one_op(name="teleport"))
    assert "teleport(x)" in str(graph)
    assert ir.loads(ir.dumps(graph)) == graph


def test_recovery_does_not_keep_the_nesting_that_it_stopped_at():
    graph = ir.loads(stream(records(INPUT, ["parameters", ["leaf", [], []]])), recover=True)
    assert ir.loads(ir.dumps(graph)).parameters.keys == ("x",)
