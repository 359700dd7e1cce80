"""Lanes that can have no thread take turns in the caller's."""

import subprocess
import sys
import threading

import numpy as np
import pytest

import runners
from router import Client, ops
from tests.servers import ROOT


@pytest.mark.parametrize("spare", [0, 1, 2])
def test_at_a_limit_on_threads(monkeypatch, spare):
    start, started = threading.Thread.start, []

    def limited(thread):
        if len(started) == spare:
            raise RuntimeError("can't start new thread")
        started.append(start(thread))

    monkeypatch.setattr(threading.Thread, "start", limited)
    with Client("numpy", {"relu": runners.NumpyRunner(), "neg": runners.NumpyRunner()}) as client:
        x, expected = client.tensor([-1.0, 2.0]), np.array([-1.0, 2.0])
        for _ in range(3):
            for _ in range(3):
                x, expected = ops.relu(-x + 3) + -ops.relu(x), (3 - expected).clip(0) - expected.clip(0)
            assert x.tolist() == expected.tolist()
        failed = -ops.relu(ops.embedding(np.eye(2, dtype=np.float32), client.tensor([7])))
        with pytest.raises(runners.ExecutionError, match="embedding"):
            failed.numpy()


AT_EXIT = """
import atexit, runners
from router import Client, ops

x = Client("numpy", {"relu": runners.NumpyRunner()}).tensor(-2)
print(ops.relu(x + 5).item())
atexit.register(lambda: print(ops.relu(x + 6).item()))
"""


def test_as_python_exits():
    assert subprocess.check_output([sys.executable, "-c", AT_EXIT], cwd=ROOT, timeout=60).split() == [b"3", b"4"]
