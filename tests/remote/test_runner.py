"""A remote client behaves as a local one does."""

import concurrent.futures
import contextlib
import subprocess
import sys
import threading
import types

import numpy as np
import psutil
import pytest

import router
from router import Client, ops
from router.graph_cache import MAX_GRAPHS
from runners import ExecutionError, RemoteRunner, testing
from runners.commands import Batch, Define, Forget
from runners.errors import BadRunnerError
from runners.testing.table import ROWS
from tests.servers import ROOT, wait_until
from tests.table import PARTS, cases_of


class OneConnection(RemoteRunner):
    """Its sessions take turns on one connection, since thousands of handshakes would take longer than the ops."""

    def __init__(self, address):
        super().__init__(address)
        self.session, self._commands = super().open(), []

    def open(self):
        return types.SimpleNamespace(submit=self._submit, read=self.session.read, close=self._clear)

    def _submit(self, batch):
        self._commands += batch.commands
        self.session.submit(batch, more=True)

    def _clear(self):
        commands, self._commands = self._commands, []
        forgotten = [Forget(command.key) for command in commands if isinstance(command, Define)]
        self.session.submit(Batch(forgotten, [tensor.id for command in commands for tensor in command.outputs]))


@pytest.mark.parametrize("part", PARTS)
def test_the_whole_op_table(server, part):
    cases, runner = [case for name in ROWS for case in cases_of(name, part)], OneConnection(server.address)
    with contextlib.closing(runner.session):
        report = testing.check_runner(runner, cases)
        assert runner.session.usage().stored_tensors == 0
    assert len(report.passed) == len(cases) > 1000, report


def test_a_kernels_failure_is_the_local_one_with_the_users_line(client, remote):
    messages = []
    for each in (client, remote):
        table = each.tensor(np.eye(3, dtype=np.float32))
        failed = ops.embedding(table, np.array([7])) + 1
        with pytest.raises(ExecutionError, match=r"embedding.*test_runner\.py:\d+") as caught:
            failed.numpy()
        messages.append((type(caught.value), str(caught.value)))
        assert table.sum().item() == 3
    assert messages[0] == messages[1]


def test_sync_raises_an_unread_failure_once(remote):
    _failed = ops.embedding(remote.tensor(np.eye(3, dtype=np.float32)), np.array([7]))
    with pytest.raises(ExecutionError, match="embedding"):
        remote.sync()
    remote.sync()


def test_tensors_stay_on_the_server_until_they_are_dropped(server, proxy_to):
    proxy = proxy_to(server)
    with Client(proxy.address) as client:
        x = client.tensor(np.ones(1 << 18, np.float32)) * 2
        client.sync()
        assert client.stats().stored_bytes == 1 << 20
        assert len(proxy.down) < 4096
        del x
        client.flush()
        assert client.stats().stored_tensors == 0


def test_a_graph_and_its_constants_are_sent_once(server, proxy_to):
    proxy, weight, x = proxy_to(server), np.ones((4, 1 << 16), np.float32), np.ones((1, 4), np.float32)
    graph = router.capture(lambda x: sum(ops.linear(x, weight).sum() for _ in range(50)), x)
    with Client(proxy.address) as client:
        client.run(graph, x).item()
        first = len(proxy.up)
        assert client.run(graph, x * 2).item() == 50 * 8 * 2**16
        assert weight.nbytes < first < 1.1 * weight.nbytes
        assert len(proxy.up) - first < 400


def test_the_graph_cache_is_bounded_and_an_evicted_graph_runs_again(serve):
    x, count = np.zeros((), np.int64), 3 * MAX_GRAPHS
    tables = [np.full((1, 1 << 17), index, np.float32) for index in range(count)]  # 48 MiB in all.
    graphs = [router.capture(lambda x, table=table: ops.embedding(table, x).max(), x) for table in tables]
    with serve("--max-memory", "32M").client() as client:
        assert [client.run(graph, x).item() for graph in graphs * 2] == [*range(count)] * 2


def test_32_clients_at_once_and_one_fails(server):
    barrier = threading.Barrier(32, timeout=30)

    def work(number):
        with server.client() as client:
            x = client.tensor(np.full(100, number))
            barrier.wait()
            if number == 7:
                with pytest.raises(ExecutionError):
                    ops.embedding(np.eye(2, dtype=np.float32), x).numpy()
            for step in range(1, 51):
                x = x + 1
                if step % 10 == 0:
                    assert x.sum().item() == 100 * (number + step)
            return client.stats().ops_recorded

    with concurrent.futures.ThreadPoolExecutor(32) as pool:
        assert list(pool.map(work, range(32))) == [55 + (number == 7) for number in range(32)]


def test_the_servers_memory_is_back_at_its_start_after_clients_leave(serve):
    server = serve("--grace", 0.2)
    start = server.memory
    clients = [server.client() for _ in range(3)]
    held = [client.tensor(np.ones(1 << 17)) + index for client in clients for index in range(50)]
    for client in clients:
        client.sync()
    assert server.memory > start + (140 << 20)
    clients.pop().close()
    del held, client, clients  # The others are never closed, but only forgotten.
    server.wait_for_log("is freed", 3)
    wait_until(lambda: server.memory < start + (10 << 20))


def test_a_program_that_ends_without_closing_says_goodbye(server):
    left = server.log.count("it left")
    program = f"import router; client = router.Client({server.address!r}); print(client.tensor(3).item())"
    assert subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, timeout=30) == b"3\n"
    server.wait_for_log("it left", left + 1)


@pytest.mark.skipif(psutil.virtual_memory().available < 10 << 30, reason="it needs 10 GiB of free memory")
def test_a_tensor_over_2_gib_goes_there_and_back(remote):
    array = np.zeros((1 << 31) + 4096, np.uint8)
    marks = [0, (1 << 31) - 1, 1 << 31, array.size - 1]
    array[marks] = [1, 2, 3, 4]
    back = remote.tensor(array).numpy()
    assert (back.size, back[marks].tolist(), np.count_nonzero(back)) == (array.size, [1, 2, 3, 4], 4)


@pytest.mark.parametrize(
    "address", ["http://127.0.0.1:1", "tcp://", "tcp://127.0.0.1:port", "tcp://127.0.0.1:0", "tcp://sesame@127.0.0.1:1"]
)
def test_a_bad_address_is_refused(address):
    with pytest.raises(BadRunnerError, match="address") as caught:
        RemoteRunner(address)
    assert "sesame" not in str(caught.value)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((7700,), "HOST:PORT, not a int"), (("tcp://127.0.0.1:1", b"sesame"), "token is a str, not a bytes")],
)
def test_an_address_or_a_token_that_is_not_text_is_refused(arguments, message):
    with pytest.raises(BadRunnerError, match=f"{message}$"):
        RemoteRunner(*arguments)
