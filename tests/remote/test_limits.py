"""Past a limit there is a clear refusal, and the client and the server go on."""

import contextlib
import itertools
import socket

import numpy as np
import pytest

import router
from router import ops
from runners import ExecutionError, RemoteError
from runners.remote.server import MAX_HANDSHAKES
from tests.remote.peer import Peer
from tests.servers import ServerProcess

MIB = 1 << 20
NUMBERS = itertools.count()


@pytest.fixture(scope="module")
def tight(tmp_path_factory):
    options = "--max-memory 96M --max-client-memory 64M --max-frame 16M --handshake-timeout 0.5"
    with ServerProcess(tmp_path_factory.mktemp("server"), *options.split()) as server:
        yield server


@pytest.fixture
def limited(tight):
    with tight.client() as client:
        yield client
        assert (client.tensor(1) + 1).item() == 2


def upload(client, mebibytes):
    """No two are equal, or the server would keep one copy."""
    tensor = client.tensor(np.full(mebibytes * MIB // 4, next(NUMBERS), np.int32))
    client.sync()
    return tensor


def terabyte(x):
    return ops.interpolate(x, (1 << 19, 1 << 19)).sum()


def test_a_tiny_op_that_asks_for_a_terabyte(limited):
    x = limited.tensor(np.ones((1, 1, 2, 2), np.float32))
    for result in (terabyte(x), limited.run(router.capture(terabyte, x), x)):
        with pytest.raises(RemoteError, match=r"interpolate.*test_limits\.py.*TiB.*--max-memory"):
            result.item()


def test_scratch_counts_though_the_result_would_fit(limited):
    x = limited.tensor(np.ones(4 * MIB, np.float32))
    with pytest.raises(RemoteError, match=r"topk.*memory"):
        ops.topk(x, 1)[0].item()


def test_an_upload_past_the_frame_limit(limited):
    with pytest.raises(RemoteError, match=r"17\.00 MiB.*16\.00 MiB.*--max-frame"):
        upload(limited, 17)


def test_a_clients_own_limit_and_then_the_shared_one(tight, limited):
    held = [upload(limited, 15) for _ in range(4)]
    with pytest.raises(RemoteError, match=r"limit of 64\.00 MiB"):
        upload(limited, 15)
    with tight.client() as other:
        others = [upload(other, 15) for _ in range(2)]
        with pytest.raises(RemoteError, match="memory"):
            upload(other, 15)
        held.clear()
        limited.sync()
        others.append(upload(other, 15))


@pytest.mark.parametrize("routed", [False, True])
@pytest.mark.parametrize("seen_by", ["read", "sync"])
@pytest.mark.parametrize("free", [2, 6, 10], ids=["no constant fits", "one fits", "preparing does not"])
def test_a_refused_graph_runs_once_there_is_room(tight, routed, seen_by, free):
    first, second = np.ones(MIB, np.float32), np.full(MIB, 2, np.float32)
    graph = router.capture(lambda x: ((x * first).max() + (x * second).max()).relu(), np.float32(0))
    with router.Client(tight.address, {"relu": "numpy"} if routed else None) as client:
        with tight.client() as one, tight.client() as other:
            _held = [each.zeros(((96 - free) * MIB // 64,), "u8") for each in (one, other) for _ in range(32)]
            one.sync()
            other.sync()
            refused = client.run(graph, np.float32(1))
            with pytest.raises(RemoteError, match="memory"):
                refused.item() if seen_by == "read" else client.sync()
        assert client.run(graph, np.float32(1)).item() == 3


def test_a_graph_that_was_prepared_is_not_sent_again_after_a_failed_run(server, proxy_to):
    proxy, table = proxy_to(server), np.ones((1, 1 << 16), np.float32)
    graph = router.capture(lambda row: ops.embedding(table, row).max(), np.array([0]))
    with router.Client(proxy.address) as client:
        with pytest.raises(ExecutionError, match="embedding"):
            client.run(graph, np.array([7])).item()
        assert client.run(graph, np.array([0])).item() == 1
    assert table.nbytes < len(proxy.up) < 1.1 * table.nbytes


def test_small_slices_do_not_keep_large_tensors_alive_past_the_limit(tight, limited):
    start, one, slices = tight.memory, limited.tensor(np.float32(1)), []
    for step in range(30):
        large = ops.expand(one, (2 * MIB,)) + step
        slices += [large[:1], ops.split(large, [1, 2 * MIB - 1])[0], ops.dynamic_slice(large, 0, limited.tensor(0), 1)]
        del large
        limited.sync()
    assert tight.memory - start < 64 * MIB
    assert slices[-1].item() == 30


def test_failed_handles_cannot_pile_up_for_ever_or_loosen_the_limit(serve):
    server, handles = serve("--max-memory", "4M"), itertools.count()
    with Peer(server.port) as peer:
        peer.join()
        for number in range(1, 20):
            for _ in range(250):
                peer.writer.add("fail", [(next(handles), "f32", ())], "execution", "x" * 4000, True)
            peer.send("commit", number, None)
            if (answer := peer.receive())[0] == "refused":
                break
        assert "--max-memory" in str(answer[1])
    with server.client() as first, server.client() as second:
        _held = upload(first, 3)
        with pytest.raises(RemoteError, match="memory"):
            upload(second, 2)


def test_refused_results_are_not_held_against_a_client_once_there_is_room(serve):
    server = serve("--max-memory", "16M")
    with Peer(server.port) as peer, server.client() as other:
        _held = upload(other, 15)
        peer.join()
        for number, handles in enumerate([range(600), range(600, 1200), range(1200, 1800)], 1):
            for handle in handles:
                peer.writer.add("fail", [(handle, "f32", ())], "execution", "x" * 2600, True)
            peer.send("commit", number, None)
            assert peer.receive() == ("done", number)
        other.close()
        peer.writer.add("upload", (9999, "f32", ()), bytes(4))
        peer.send("commit", 4, None)
        assert peer.receive() == ("done", 4)


def test_the_limit_on_connections(serve):
    server = serve("--max-connections", 2)
    with server.client() as first:
        with server.client(), pytest.raises(RemoteError, match="limit of 2 connections"):
            server.client()
        with server.client() as third:
            assert first.tensor(1).item() == third.tensor(1).item() == 1


def test_a_stalled_handshake_is_told_why_it_ends(tight, limited):
    with Peer(tight.port) as peer:
        assert "--handshake-timeout" in peer.refusal()


def test_a_large_frame_before_the_token_is_refused(tight):
    with Peer(tight.port) as peer:
        assert "past the limit of 4096" in peer.join(padding=bytes(5000))[1]


def test_stalled_handshakes_lock_nobody_out(server):
    with contextlib.ExitStack() as stack:
        for _ in range(MAX_HANDSHAKES + 10):
            stack.enter_context(socket.create_connection(("127.0.0.1", server.port), 20)).recv(1)
        with server.client(timeout=5) as client:
            assert client.tensor(1).item() == 1
