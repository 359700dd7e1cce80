"""A client that sends nonsense is told why and disconnected, and nobody else notices."""

import contextlib
import socket

import numpy as np
import pytest

import ir
from ir.codec.frames import MAX_RECORDS_BYTES, Kind
from tests.remote.peer import Peer

RELU = ("type", "relu", (("x", "input"), ("out", "output")))

BAD_RECORDS = {
    "claims the outputs": [RELU, (0, None, 0, (1, "f32", (1 << 30,)))],
    "its rule gives f32[2]": [RELU, (0, None, 0, (1, "f64", (2,)))],
    "handle 5 is used where it is not defined": [RELU, (0, None, 5, (1, "f32", (2,)))],
    "not free": [RELU, (0, None, 0, (0, "f32", (2,)))],
    "has no output": [("type", "launch", ()), (0, None)],
    "fewer outputs": [
        ("type", "split", (("x", "input"), ("sizes", "option"), ("dim", "option"), ("parts", "outputs"))),
        (0, None, 0, (1, 1), 0, [(1, "f32", (1,))]),
    ],
    "malformed": [(3, None, 0)],
    "unknown or out of place": [("run", 4, (), ())],
    "'dance'": [("dance",)],
    "handle 0 is used": [("drop", (0,)), ("commit", 2, ("read", 0))],
    "handle 7 is used": [("commit", 2, ("read", 7))],
    "comes after message 1": [("commit", 1, None)],
    "'two'": [("commit", "two", None)],
    "needs a frame of 12 bytes": [("upload", (1, "f32", (3,)), None)],
    "does not hold the 12 bytes": [("upload", (1, "f32", (3,)), bytes(8))],
    "a byte other than 0 and 1": [("upload", (1, "bool", (1,)), b"\x02")],
    "past the limit": [("upload", (1, "f32", (1 << 40,)), None)],
    "known dtype": [("upload", (1, "object", (3,)), None)],
    "no data of its own": [("define", 0, ()), ("constant", "c", (0, "f32", (2,)))],
}


@pytest.fixture
def peer(server, remote):
    """It holds an f32[2] under handle 0, while another client holds a tensor that must survive."""
    bystander = remote.tensor(41)
    remote.sync()
    with Peer(server.port) as peer:
        peer.join()
        peer.writer.add("upload", (0, "f32", (2,)), bytes(8))
        peer.send("commit", 1, None)
        assert peer.receive() == ("done", 1)
        yield peer
    assert (bystander + 1).item() == 42
    assert "Traceback" not in server.log


@pytest.mark.parametrize("reason", BAD_RECORDS)
def test_a_bad_record(peer, reason):
    for record in BAD_RECORDS[reason]:
        peer.writer.add(*record)
    peer.writer.flush()
    peer.writer.add("commit", 9, None)
    assert reason in peer.refusal()


N = ir.Dim("n")
GRAPH = [("define", 0, ()), ("input", "x", (0, "f32", (2,)))]
OF_FORMAT_2 = {
    "upload": [("upload", (1, "f32", (N,)), None)],
    "result": [("type", "teleport", RELU[2][1:]), (0, None, (1, "f32", (2 * N + 1,)))],
    "failure": [("fail", ((1, "f32", (N,)),), "execution", "", False)],
    "input": [("define", 0, ()), ("input", "x", (0, "f32", (N,)))],
    "condition": [*GRAPH, ("condition", (N, "<", 3), "", None)],
    "state": [*GRAPH, ("state", "x", 0)],
}


@pytest.mark.parametrize("format_version", [1, 2])
@pytest.mark.parametrize("part", OF_FORMAT_2)
def test_named_sizes_and_state_are_refused(server, part, format_version):
    with Peer(server.port, format_version=format_version) as peer:
        peer.join()
        for record in OF_FORMAT_2[part]:
            peer.writer.add(*record)
        peer.writer.add("commit", 1, None)
        assert ("out of place" if part == "state" else "holds a named size") in peer.refusal()
    assert "Traceback" not in server.log


@pytest.mark.parametrize(
    ("kind", "payload", "reason"),
    [
        (Kind.RECORDS, b"\xc1", "malformed"),
        (Kind.RECORDS, b"\x05", "malformed"),
        (Kind.RECORDS, b"\x91\x90", "malformed"),
        (Kind.RECORDS, b"\x91" * 5000, "malformed"),
        (Kind.RECORDS, b"\xdd\xff\xff\xff\xff", "malformed"),
        (Kind.TENSOR, b"1234", "without a record"),
        (9, b"", "unknown kind"),
    ],
    ids=range(7),
)
def test_a_bad_frame(peer, kind, payload, reason):
    peer.writer.frames.frame(kind, payload)
    assert reason in peer.refusal()


@pytest.mark.parametrize(("position", "reason"), [(5, "header is damaged"), (17, "checksum")])
def test_a_flipped_bit(peer, position, reason):
    peer.writer.frames.frame(Kind.RECORDS, b"\x90" * 8)
    peer.channel._output[position] ^= 1
    assert reason in peer.refusal()


def test_a_frame_of_records_past_the_limit_is_refused_from_its_header(peer):
    pieces = []
    peer.writer.frames._write = pieces.append
    peer.writer.frames.frame(Kind.RECORDS, bytes(MAX_RECORDS_BYTES + 1))
    peer.channel.write(pieces[0])
    assert f"past the limit of {MAX_RECORDS_BYTES}" in peer.refusal()


def test_an_op_that_is_not_installed_fails_alone_in_half_precision_too(peer):
    peer.writer.add("upload", (1, "f16", (2,)), bytes(4))
    peer.writer.add("type", "teleport", RELU[2])
    peer.writer.add(0, None, 1, (2, "f16", (2,)))
    peer.send("commit", 2, ("read", 2))
    assert peer.receive()[:4] == ("reply", 2, "error", "unsupported")


def test_a_client_cannot_read_anothers_handle(peer, server):
    with Peer(server.port) as other:
        other.join()
        other.writer.add("commit", 1, ("read", 0))
        assert "not defined" in other.refusal()


@pytest.mark.parametrize("garbage", [b"GET / HTTP/1.1\r\n\r\n", np.random.default_rng(0).bytes(3000)], ids=len)
def test_garbage_is_logged(peer, server, garbage):
    seen = server.log.count("does not begin as an opstream stream")
    with socket.create_connection(("127.0.0.1", server.port), 20) as connection, contextlib.suppress(ConnectionError):
        connection.sendall(garbage)
        while connection.recv(4096):
            pass
    assert server.log.count("does not begin as an opstream stream") == seen + 1


def test_a_stall_in_the_middle_of_a_message_holds_up_nobody(peer, remote):
    peer.send("upload", (1, "f32", (100,)), None)
    assert remote.tensor(1).item() == 1
