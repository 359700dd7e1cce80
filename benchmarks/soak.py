"""Soak a server on loopback with clients that come, go and get killed: `python -m benchmarks.soak [SECONDS]`.

Every result is checked against NumPy's. It fails if one is wrong, or if the server's memory, threads or files grow.
"""

import contextlib
import multiprocessing
import os
import random
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, MutableSequence
from multiprocessing.process import BaseProcess
from typing import IO, Any, NamedTuple

import numpy as np
import psutil

import router
from router import Client, Tensor, ops
from runners import ExecutionError

CLIENTS = 8
LIFE_SECONDS = (1, 12)
PAUSE_SECONDS = 0.15
GRACE_SECONDS = 2
TIMEOUT_SECONDS = 60
MIB = 1 << 20
MEMORY_SLACK = 32 * MIB


def live_ops(client: Client, rng: np.random.Generator) -> None:
    start, steps = rng.integers(1000, size=16), int(rng.integers(400))
    x = client.tensor(start)
    for _ in range(steps):
        x = x + 3
    np.testing.assert_array_equal(x.numpy(), start + 3 * steps)


def replays(client: Client, rng: np.random.Generator) -> None:
    weight, *batches = rng.integers(-4, 5, (4, 96, 96)).astype(np.float32)  # Whole numbers, so sums are exact.
    graph = router.capture(lambda x: ops.relu(x @ weight), weight)
    for batch, result in [(batch, client.run(graph, batch)) for batch in batches]:
        np.testing.assert_array_equal(result.numpy(), np.maximum(batch @ weight, 0))


def bulk(client: Client, rng: np.random.Generator) -> None:
    data = np.arange(rng.integers(MIB), dtype=np.int32)
    assert np.array_equal((-client.tensor(data)).numpy(), -data)


def failures(client: Client, rng: np.random.Generator) -> None:
    x = client.tensor(np.ones((1, 1, 2, 2), np.float32))
    failed = ops.index_select(x, 0, np.array([7])) if rng.integers(2) else ops.interpolate(x, (MIB, MIB))
    with contextlib.suppress(ExecutionError):
        failed.sum().item()
        raise AssertionError("an op that must fail gave a result")


def broken_connection(client: Client, rng: np.random.Generator) -> None:
    pending = client.tensor(number := int(rng.integers(1000))) * 2
    client.flush()
    for connection in psutil.Process().net_connections():
        with contextlib.suppress(OSError), socket.socket(fileno=socket.dup(connection.fd)) as copy:
            copy.shutdown(socket.SHUT_RDWR)
    assert pending.item() == 2 * number


def run_client(address: str, seed: int, seconds: float, checked: MutableSequence[int], slot: int) -> None:
    """One client process. A counter on the server shows any work that is lost or done twice."""
    psutil.Process().nice(getattr(psutil, "IDLE_PRIORITY_CLASS", 10))
    rng, chance, end = np.random.default_rng(seed), random.Random(seed), time.monotonic() + seconds
    with Client(address) as client:
        turns, count = 0, client.tensor(0)
        held: list[Tensor] = []
        while time.monotonic() < end:
            turns, count = turns + 1, count + 1
            held = [*held[-3:], client.full(MIB // 8, turns)]  # For the server to free if this process is killed.
            (work,) = chance.choices([live_ops, replays, bulk, failures, broken_connection], [8, 8, 4, 2, 1])
            work(client, rng)
            assert count.item() == turns
            checked[slot] += 1
            time.sleep(chance.uniform(0, 2 * PAUSE_SECONDS))


class Sample(NamedTuple):
    memory: float
    threads: float
    files: float

    @classmethod
    def of(cls, process: psutil.Process) -> "Sample":
        files = process.num_fds() if os.name == "posix" else process.num_handles()
        return cls(process.memory_info().rss, process.num_threads(), files)

    @classmethod
    def median(cls, samples: list["Sample"]) -> "Sample":
        return cls(*map(statistics.median, zip(*samples, strict=True)))

    def __str__(self) -> str:
        return f"{self.memory / MIB:.0f} MiB, {self.threads:g} threads, {self.files:g} files"


class ClientProcess(NamedTuple):
    """A client's process, which is killed at ``deadline``: on purpose if ``to_kill``, or else because it hangs."""

    process: BaseProcess
    deadline: float
    to_kill: bool

    def outcome(self) -> str | None:
        if self.process.exitcode is not None:
            return "failed" if self.process.exitcode else "left"
        if time.monotonic() < self.deadline:
            return None
        self.process.kill()
        self.process.join()
        return "killed" if self.to_kill else "hung"


@contextlib.contextmanager
def server(log: IO[str]) -> Iterator[tuple[str, psutil.Process]]:
    command = [sys.executable, "-m", "router", "serve", "--port=0", f"--grace={GRACE_SECONDS}", "--max-memory=1G"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True) as process:
        assert process.stdout is not None
        try:
            yield process.stdout.readline().split()[-1], psutil.Process(process.pid)
        finally:
            process.terminate()


def run_clients(address: str, served: psutil.Process, seconds: float, events: Counter[str]) -> list[Sample]:
    """Keeps ``CLIENTS`` clients running, kills half of them, and samples the server meanwhile."""
    context: Any = multiprocessing.get_context("forkserver" if os.name == "posix" else "spawn")
    multiprocessing.set_forkserver_preload(["router", "psutil", "numpy.testing"])
    checked, chance, end = context.RawArray("q", CLIENTS), random.Random(0), time.monotonic() + seconds
    clients: dict[int, ClientProcess] = {}
    samples = []
    while (now := time.monotonic()) < end or clients:
        for slot, client in list(clients.items()):
            if outcome := client.outcome():
                events[outcome] += 1
                del clients[slot]
        if now < end:
            samples.append(Sample.of(served))
            for slot in set(range(CLIENTS)) - clients.keys():
                life, to_kill = min(chance.uniform(*LIFE_SECONDS), end - now), chance.random() < 0.5
                arguments = address, chance.getrandbits(32), life + TIMEOUT_SECONDS * to_kill, checked, slot
                (process := context.Process(target=run_client, args=arguments, daemon=True)).start()
                clients[slot] = ClientProcess(
                    process, time.monotonic() + life + TIMEOUT_SECONDS * (not to_kill), to_kill
                )
        time.sleep(0.1)
    events["rounds checked"] = sum(checked)
    return samples


def soak(seconds: float) -> list[str]:
    """Prints what happened, and returns the problems found."""
    events: Counter[str] = Counter()
    with tempfile.TemporaryFile("a+") as log:
        with server(log) as (address, served):
            with Client(address) as client:  # The server loads some things for its first client.
                replays(client, np.random.default_rng(0))
            time.sleep(1)
            before = Sample.of(served)
            samples = run_clients(address, served, seconds, events)
            time.sleep(GRACE_SECONDS + 1)
            after = Sample.of(served)
        log.seek(0)
        text = log.read()
    fifths = [Sample.median(samples[len(samples) * n // 5 : len(samples) * (n + 1) // 5 + 1]) for n in range(5)]
    events["connections resumed"] = text.count(" resumed from ")
    print(", ".join(f"{count:,} {event}" for event, count in events.items()))
    print(f"idle before: {before}", *(f"fifth {n}: {fifth}" for n, fifth in enumerate(fifths, 1)), sep="\n")
    print(f"idle after: {after}")
    early, late = fifths[1], fifths[-1]
    checks = {
        "a client failed or hung": events["failed"] or events["hung"],
        "the server logged a traceback": "Traceback" in text,
        "a session was never freed": text.count(" connected from ") != text.count(" is freed"),
        "memory grew": late.memory > early.memory + MEMORY_SLACK or after.memory > before.memory + MEMORY_SLACK,
        "threads were left": after.threads > before.threads,
        "files were left": after.files > before.files,
    }
    return [problem for problem, found in checks.items() if found]


if __name__ == "__main__":
    sys.exit("; ".join(soak(float(sys.argv[1]) if sys.argv[1:] else 600)) or None)
