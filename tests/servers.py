"""Real servers on loopback."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil

from router import Client
from runners import RemoteRunner
from runners.remote.server import Server

ROOT = Path(__file__).parent.parent

# For a server whose erf(x) sleeps for x seconds and gives x back.
SLOW_ERF = """
import sys, time, ir, runners

@runners.NumpyRunner.kernel(ir.ErfOpIr)
def erf(op, x):
    print("erf is asleep", file=sys.stderr, flush=True)
    time.sleep(float(x.max()))
    return x
"""


def wait_until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.01)


@contextlib.contextmanager
def serving(runner, **options):
    """A server in a thread of this process, for tests that reach into it or its runner."""
    server = Server(runner, **options)
    thread = threading.Thread(target=server.serve)
    thread.start()
    try:
        yield server
        assert thread.is_alive()
    finally:
        server.stop()
        thread.join()


class ServerProcess:
    """A server on a free port, logging to a file in `folder`. `prelude` is Python that its process runs first."""

    def __init__(self, folder, *options, prelude=None, env=None):
        start = ["-c", f"{prelude}\nfrom router.cli import main\nmain()"] if prelude else ["-m", "router"]
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("OPSTREAM_")}
        self._log = folder / "server.log"
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, *start, "serve", "--port", "0", *map(str, options)],
                cwd=ROOT,
                env=inherited | (env or {}),
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        line = self.process.stdout.readline()
        assert line.startswith("listening on "), self.log
        self.address = line.split()[-1]
        self.port = int(self.address.rpartition(":")[2])

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.kill()

    @property
    def log(self):
        return self._log.read_text()

    @property
    def memory(self):
        return psutil.Process(self.process.pid).memory_info().rss

    def client(self, **options):
        return Client(RemoteRunner(self.address, **options))

    def wait_for_log(self, text, count=1):
        wait_until(lambda: self.log.count(text) >= count)

    def freeze(self):
        """Returns once all its threads have stopped, which on a busy machine is some time after the signal."""
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()
