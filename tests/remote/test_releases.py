"""Today's client and server work with those of each release, whose parts are played from the bytes that they sent."""

import concurrent.futures
import contextlib
import io
import itertools
import secrets
import socket
from unittest import mock

import attrs
import msgpack
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ir
import router
from ir.codec.frames import MAGIC, FrameReader, FrameWriter, Kind
from router import Client, ops
from runners import NumpyRunner
from runners.remote.limits import Limits
from runners.remote.wire import Wire
from tests.golden.conversations import GOLDEN, MAX_MEMORY, PROGRAMS, TOKEN, WEIGHT
from tests.remote.proxy import Proxy
from tests.servers import serving
from tests.test_public import RELEASES

TRANSCRIPTS = {
    f"{release}/{name}": array.tobytes()
    for release in RELEASES
    for name, array in np.load(GOLDEN / f"protocol-{release}.npz").items()
}
PATIENCE = 60


def connections(name):
    """The bytes that one side sent on each connection."""
    return [MAGIC + stream for stream in TRANSCRIPTS[name].split(MAGIC)[1:]]


def frames(source):
    reader = FrameReader(source)
    assert reader.version == 1
    while source.peek(1):
        kind, _ = reader.header()
        yield kind, bytes(reader.payload() if kind is Kind.TENSOR else reader.records())


def records(source):
    """The records of a stream, among which a tensor's frame is ``("tensor", bytes)`` and the end is ``("end",)``."""
    for kind, payload in frames(source):
        if kind is Kind.RECORDS:
            yield from msgpack.unpackb(payload, use_list=False)
        else:
            yield ("tensor", payload) if kind is Kind.TENSOR else ("end",)


def opened(stream):
    return io.BufferedReader(io.BytesIO(stream))


def sent(name):
    """The records that one side sent on each connection."""
    return [list(records(opened(stream))) for stream in connections(name)]


def answers(said):
    """A server's records without its heartbeats, which repeat the number of an earlier answer."""
    answered = 0
    for record in said:
        if record[0] == "welcome":
            answered = record[1]["applied"]
        if record[0] == "reply" or (record[0] == "done" and record[1] > answered):
            answered = record[1]
        elif record[0] == "done":
            continue
        yield record


def assert_same(said, golden):
    """Equal, but for the keys that a map has gained, and what depends on time or is written for people."""
    for record, old in zip(said, golden, strict=True):
        match record, old:
            case ("join" | "welcome" as kind, terms), (old_kind, old_terms):
                kept = old_terms.keys() - {"awaited"}
                assert (kind, {key: terms[key] for key in kept}) == (old_kind, {key: old_terms[key] for key in kept})
            case (("reply", _, "data", float()), (*_, float())) | (("reply", _, "error", _, str()), (*_, str())):
                assert record[:-1] == old[:-1]
            case _:
                assert record == old


def commands(said):
    """A client's records, without those that follow its source's lines and its garbage collector."""
    for record in said:
        match record:
            case ("origin", int(), str(), int(), str()) | ("drop", tuple()):
                pass
            case _:
                yield record


@pytest.mark.parametrize("name", TRANSCRIPTS)
def test_frames_are_written_as_they_were(name):
    for stream in connections(name):
        writer = FrameWriter((written := bytearray()).extend)
        for frame in frames(opened(stream)):
            writer.frame(*frame)
        assert written == stream


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("program", PROGRAMS)
def test_the_old_client_gets_the_old_answers(release, program, monkeypatch):
    golden = [list(answers(said)) for said in sent(f"{release}/{program}.server")]
    # The client's proofs answer the nonces and the secret that its server drew.
    (_, _, nonce), (_, welcome), *_ = golden[0]
    drawn = [nonce, welcome["secret"], *(challenge[2] for challenge, *_ in golden[1:])]
    monkeypatch.setattr(secrets, "token_bytes", mock.Mock(side_effect=drawn))
    monkeypatch.setattr(secrets, "token_hex", lambda _: welcome["session"])

    with serving(NumpyRunner(), token=TOKEN.encode(), limits=Limits(memory=MAX_MEMORY)) as server:
        for stream, expected in zip(connections(f"{release}/{program}.client"), golden, strict=True):
            with socket.create_connection(("127.0.0.1", server.address.port), PATIENCE) as end:
                end.sendall(stream)
                with end.makefile("rb") as source:
                    assert_same(itertools.islice(answers(records(source)), len(expected)), expected)


def play_server(listener, release, program):
    """Answers as the old server did, and returns what it heard on each connection.

    A request that came with a later release is refused, as the old server refuses any that it does not know.
    """
    refusal = sent(f"{release}/unknown_request.server")[0][-1][2:]
    known = {record[2][0] for record in vocabulary(release) if record[0] == "commit" and record[2]}
    heard = []
    for said in sent(f"{release}/{program}.server"):
        (challenge, welcome, *script), added = answers(said), 0
        heard.append([])
        with listener.accept()[0] as end, end.makefile("rb") as source:
            end.settimeout(PATIENCE)
            writer = FrameWriter(end.sendall)
            send(writer, challenge)
            for record in records(source):
                if record[0] == "commit" and record[2] and record[2][0] not in known:
                    send(writer, ("reply", record[1], *refusal))
                    added += 1
                    continue
                if record[0] == "join":
                    send(writer, welcome)
                elif record[0] == "commit":
                    kind, number, *rest = script.pop(0)
                    send(writer, (kind, number + added, *rest))
                    if script and script[0][0] == "tensor":
                        writer.frame(Kind.TENSOR, script.pop(0)[1])
                    record = ("commit", record[1] - added, record[2])
                heard[-1].append(record)
                if record == ("end",):
                    break
    return heard


def send(writer, record):
    writer.frame(Kind.RECORDS, msgpack.packb([record]))


def vocabulary(release):
    """Every record that the old client sent."""
    return [record for program in PROGRAMS for said in sent(f"{release}/{program}.client") for record in said]


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("program", PROGRAMS)
def test_the_old_server_hears_what_it_did_and_is_understood(release, program, monkeypatch):
    golden = [list(commands(said)) for said in sent(f"{release}/{program}.client")]
    first_handle = min((record[1][0] for record in golden[0] if record[0] == "upload"), default=0)
    monkeypatch.setattr("router.client._new_handle", itertools.count(first_handle).__next__)

    with socket.create_server(("127.0.0.1", 0)) as listener, concurrent.futures.ThreadPoolExecutor() as threads:
        listener.settimeout(PATIENCE)
        heard = threads.submit(play_server, listener, release, program)
        with contextlib.closing(Proxy(listener.getsockname()[1])) as proxy:
            PROGRAMS[program](proxy)
        for said, expected in zip(heard.result(), golden, strict=True):
            assert_same(commands(said), expected)


def outline(record):
    """What an old server must know to take a record: its kind and the types of its parts, or all of a table entry."""
    if record[0] == "type":
        return record
    if record[0] == "commit":
        return "commit", record[2] and record[2][0]
    return "op" if type(record[0]) is int else (record[0], *map(type, record[1:]))


def test_named_sizes_and_state_need_nothing_that_the_old_server_lacks(proxy_to, monkeypatch):
    """Today's server does the work, behind a welcome that offers no more than the old one did."""
    old_welcome, send = sent("0.1.0/replays.server")[0][1][1], Wire.send

    def send_as_old(wire, kind, *rest):
        send(wire, kind, *([{key: rest[0][key] for key in old_welcome}] if kind == "welcome" else rest))

    monkeypatch.setattr(Wire, "send", send_as_old)
    start = np.zeros(2, np.float32)
    pure = router.capture(lambda x: ops.linear(x, WEIGHT).sum(0) * x.shape[0] + start, ir.Spec(("batch", 3)))
    graph = attrs.evolve(pure, state={"constant1": pure.outputs["output"]})
    with serving(NumpyRunner()) as server, Client((proxy := proxy_to(server.address)).address) as client:
        step, total = router.stateful(graph, client), start
        for rows in (1, 4, *[2] * 10):  # A size that returns may take another path.
            total = total + WEIGHT.sum(0) * rows * rows
            assert_array_equal(step(np.ones((rows, 3), np.float32)).numpy(), total)
    said = list(records(opened(bytes(proxy.up))))
    assert set(map(outline, said)) <= set(map(outline, vocabulary("0.1.0")))
    assert "ExtType" not in repr(said)
