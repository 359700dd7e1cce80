"""Fixtures that the tests of every package share."""

import contextlib
import os
import signal
import sys

import numpy as np
import pytest

import ir
import router
import runners
from router import Client, ops
from tests.servers import ServerProcess

_OF_THE_TERMINAL = {"COLUMNS", "LINES", "FORCE_COLOR", "NO_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"}


def pytest_configure(config):
    """The tests, and the processes that they start, behave alike however they were started."""
    # A background job ignores SIGINT, and its children would too.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for name in list(os.environ):
        if name.startswith("OPSTREAM_") or name in _OF_THE_TERMINAL:
            del os.environ[name]
    # Hundreds of processes import the packages, and compiling those takes longer than most of them run.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    sys.dont_write_bytecode = False
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    # Compiled kernels are kept with the checkout, not in the home of whoever runs the tests.
    os.environ.setdefault("NUMBA_CACHE_DIR", str(config.rootpath / ".pytest_cache"))
    if config.getoption("numprocesses", None):  # The workers fill the cores, where a library's idle threads would spin.
        os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(autouse=True)
def audible_logs(caplog):
    """A Dask cluster silences all handlers for as long as it runs, pytest's among them."""
    caplog.handler.setLevel(0)


@pytest.fixture
def client():
    with Client("numpy") as client:
        yield client


@pytest.fixture
def normal():
    """Draws seeded f32 arrays: `normal(2, 3)`."""
    rng = np.random.default_rng(0)
    return lambda *shape: np.asarray(rng.standard_normal(shape), np.float32)


@pytest.fixture
def failing_runner():
    """A runner whose exp raises if it meets a negative number."""

    class FailingRunner(runners.NumpyRunner): ...

    @FailingRunner.kernel(ir.ExpOpIr)
    def exp(op, x):
        if (x < 0).any():
            raise RuntimeError("planted fault")
        return np.exp(x)

    return FailingRunner()


class Dense:
    """A graph of three ops and two constants, with an input and the result that NumPy gives for it."""

    def __init__(self):
        self.weight = np.array([[1, -2], [3, 4], [-5, 6]], np.float32)
        self.bias = np.array([0.5, -1.5], np.float32)
        self.x = np.array([[1, 2, 3], [4, 5, -6]], np.float32)
        self.expected = np.maximum(self.x @ self.weight + self.bias, 0) * 2
        self.graph = router.capture(self.forward, self.x)

    def forward(self, x):
        with router.scope("body"):
            hidden = ops.relu(ops.linear(x, self.weight, self.bias))
        with router.scope("head"):
            return hidden * 2


@pytest.fixture
def dense():
    return Dense()


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """A server with the default options, shared by all tests that leave it running."""
    with ServerProcess(tmp_path_factory.mktemp("server")) as server:
        yield server


@pytest.fixture
def serve(tmp_path_factory):
    """Starts servers that last for one test: `serve("--max-memory", "64M")`."""
    with contextlib.ExitStack() as stack:
        yield lambda *options, **settings: stack.enter_context(
            ServerProcess(tmp_path_factory.mktemp("server"), *options, **settings)
        )
