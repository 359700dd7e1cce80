"""Programs that use all of the protocol, and the bytes that a release's client and server exchanged to run them.

To keep a release's: `PYTHONPATH=ITS_CHECKOUT python tests/golden/conversations.py protocol-VERSION.npz`. The programs
use only what the first release had. One that a transcript holds is never changed.
"""

import contextlib
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ir
import router
import runners
from router import Client, ops
from tests.remote.proxy import Proxy
from tests.servers import ServerProcess

GOLDEN = Path(__file__).parent
TOKEN = "a token for the golden transcripts"
MAX_MEMORY = 64 << 20

X = np.array([[1, 2, 3], [4, 5, -6]], np.float32)
WEIGHT = np.array([[1, -2], [3, 4], [-5, 6]], np.float32)


def runner(proxy):
    return runners.RemoteRunner(proxy.address, token=TOKEN)


def dense():
    return router.capture(lambda x: ops.relu(ops.linear(x, WEIGHT)) * 2, X)


def live_ops(proxy):
    with Client(runner(proxy)) as client:
        for dtype in ir.DType:
            array = np.array([0, 1, 1]).astype(dtype.numpy)
            assert_array_equal(client.tensor(array).flip(0).numpy(), array[::-1], strict=True)
        large = np.arange(1024, dtype=np.float32)  # Too large to go inside a record.
        assert_array_equal((client.tensor(large) * 2 + 1).numpy(), large * 2 + 1)
        kept = client.tensor(X)
        client.sync()
        assert client.stats().stored_bytes == kept.numpy().nbytes


def replays(proxy):
    with Client(runner(proxy)) as client:
        graph = dense()
        for x in (X, -X):
            assert_array_equal(client.run(graph, x).numpy(), np.maximum(x @ WEIGHT, 0) * 2)
        del graph
        client.sync()


def every_op(proxy):
    with Client(runner(proxy)) as client:
        graph = ir.load(GOLDEN / "v1_ops.ops")
        outputs = client.run(graph)
        client.sync()
        assert outputs.keys() == graph.expected.keys()


def failures(proxy):
    with Client(runner(proxy)) as client:
        with pytest.raises(runners.ExecutionError, match="embedding"):
            ops.embedding(client.tensor(WEIGHT), client.tensor([7])).numpy()
        with pytest.raises(runners.RemoteError, match="under the limit"):
            client.ones((MAX_MEMORY,)).sum().item()
        assert client.tensor(X).sum().item() == 9


def broken_connection(proxy):
    with Client(runner(proxy)) as client:
        x = client.tensor(X)
        client.sync()
        proxy.cut()
        assert x.sum().item() == 9


def timing(proxy):
    assert len(router.profile(dense(), {"x": X}, runner=runner(proxy), repeats=1).ops) == 3


def unknown_request(proxy):
    with contextlib.closing(runner(proxy).open()) as session, pytest.raises(runners.RemoteError, match="does not know"):
        session.request("dance")


PROGRAMS = {
    program.__name__: program
    for program in (live_ops, replays, every_op, failures, broken_connection, timing, unknown_request)
}


def main(name):
    if (GOLDEN / name).exists():
        sys.exit(f"{name} exists, and a golden file is never written again")
    transcripts = {}
    with (
        tempfile.TemporaryDirectory() as folder,
        ServerProcess(Path(folder), "--max-memory", MAX_MEMORY, env={"OPSTREAM_TOKEN": TOKEN}) as server,
    ):
        for title, program in PROGRAMS.items():
            with contextlib.closing(Proxy(server.port)) as proxy:
                program(proxy)
            transcripts[f"{title}.client"] = np.frombuffer(proxy.up, np.uint8)
            transcripts[f"{title}.server"] = np.frombuffer(proxy.down, np.uint8)
    np.savez_compressed(GOLDEN / name, **transcripts)


if __name__ == "__main__":
    main(sys.argv[1])
