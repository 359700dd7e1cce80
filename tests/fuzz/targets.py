"""What is fuzzed. A target takes a sketch, says whether it was accepted, and raises if the product misbehaves."""

import contextlib
import logging
import socket
import struct
import tempfile
import threading
import tracemalloc
from pathlib import Path
from unittest import mock

import ir
import router
from ir.graph_data import all_dims
from ir.polynomial import MAX_DEPTH, MAX_NODES
from ir.tree import Tree
from router import Client
from router.concrete import concrete
from router.tools.dot import to_dot
from router.tools.inputs import complete_inputs
from router.tools.summary import summarize
from router.tools.view.description import describe
from runners import NumpyRunner
from runners.remote.limits import Limits
from runners.remote.server import Server
from tests.fuzz.sketch import Flag, parted, stream_of

MEMORY_LIMIT = 8 << 20
MAX_ALLOCATED = MEMORY_LIMIT + (24 << 20)  # A thread's blocks for kernels to work in are not part of the limit.
SIZE_LIMITS = (f"nested more than {MAX_DEPTH} deep", f"more than {MAX_NODES} parts", "does not fit 64 bits")
"""How a size's expression is refused, for each of its limits."""


@contextlib.contextmanager
def tracing():
    """Once for all inputs, since each start of tracemalloc leaks."""
    tracemalloc.start()
    try:
        yield
    finally:
        tracemalloc.stop()


@contextlib.contextmanager
def no_large_allocation():
    tracemalloc.reset_peak()
    before = tracemalloc.get_traced_memory()[0]
    yield
    allocated = tracemalloc.get_traced_memory()[1] - before
    assert allocated <= MAX_ALLOCATED, f"it allocated {allocated:,} bytes"


@contextlib.contextmanager
def file_reader(on_limit=lambda limit: None):
    """Loads a file. What loads must be a sound graph, which can be printed, saved again, checked and replayed.

    Args:
        on_limit: Called with each of ``SIZE_LIMITS`` that a file is refused for.
    """

    def target(sketch):
        flags, stream = Flag(parted(sketch)[0]), stream_of(sketch)
        path.unlink(missing_ok=True)  # The last one may still be mapped.
        path.write_bytes(stream)
        with no_large_allocation():
            try:
                graph = ir.load(path, mmap=Flag.MAP in flags, recover=Flag.RECOVER in flags, max_memory=MEMORY_LIMIT)
                for value in (*graph.constants.values(), *graph.defaults.values(), *graph.expected.values()):
                    value.numpy()
            except ir.FormatError as error:
                if not str(error).isprintable():
                    raise
                for limit in SIZE_LIMITS:
                    if limit in str(error):
                        on_limit(limit)
                return False
            assert str(graph).replace("\n", "").isprintable()
            summarize(graph)
            saved = ir.dumps(graph)
            assert ir.dumps(ir.loads(saved)) == saved
            if all_dims(graph) or graph.state or graph.stored:
                describe(graph), to_dot(graph), graph._repr_html_()
                assert router.diff(graph, graph).same
            if graph.stored or graph.expected:
                with Client() as client, _refusals():
                    router.check(graph, client)
            for size in (0, 3, 1000) if graph.dims else (0,):
                _replay(graph, {name: max(dim.min, min(size, dim.max or size)) for name, dim in graph.dims.items()})
        return True

    with tracing(), tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "fuzzed.ops")
        yield target


@contextlib.contextmanager
def _refusals():
    """A graph that loads may be refused or fail, but not for a lack of memory that its limit should have seen."""
    try:
        yield
    except ir.OpstreamError as error:
        if "MemoryError" in str(error):
            raise


def _replay(graph, sizes):
    """The client gets the graph as it is, and finds the sizes in the inputs."""
    with Client() as client, _refusals():
        arrays = complete_inputs(concrete(graph.with_sizes(**sizes) if sizes else graph), None)
        inputs = {name: arrays[name] for name in graph.inputs}
        step = router.stateful(graph, client)
        for _ in range(1 + bool(graph.state)):
            Tree.of(step(**inputs), tensors := [])
            for tensor in (*tensors, *step.state.values()):
                tensor.numpy()


class _Log(logging.Handler):
    def __init__(self):
        super().__init__()
        self.records = []

    def emit(self, record):
        self.records.append(record)


@contextlib.contextmanager
def server():
    """Says it all to a real server on loopback, in this process, which must then hold no memory and no thread."""

    def target(sketch):
        log.records.clear()
        with no_large_allocation():
            _say(served, stream_of(sketch))
        for error in [*escaped, *(record.exc_info[1] for record in log.records if record.exc_info)]:
            raise error
        lines = [record.getMessage() for record in log.records]
        assert all(line.isprintable() and "MemoryError" not in line for line in lines), lines
        assert served._budget.used == 0
        return any(line.endswith("because it left") for line in lines)

    served, log, escaped = Server(NumpyRunner(), limits=Limits(memory=MEMORY_LIMIT)), _Log(), []
    logger = logging.Logger("fuzzed")
    logger.addHandler(log)
    with (
        tracing(),
        served._listener,
        mock.patch("runners.remote.server.log", logger),
        mock.patch("runners.remote.client_state.log", logger),
        mock.patch("threading.excepthook", lambda hook: escaped.append(hook.exc_value)),
    ):
        yield target


def _say(served, stream):
    before = set(threading.enumerate())
    with socket.create_connection(("127.0.0.1", served.address.port)) as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))  # Frees the port at once.
        served._accept()
        with contextlib.suppress(OSError):
            connection.sendall(stream)
            connection.shutdown(socket.SHUT_WR)
            while connection.recv(1 << 16):
                pass
    for thread in set(threading.enumerate()) - before:
        thread.join()
    served._expire(float("inf"))
