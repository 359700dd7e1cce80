"""A runner's own methods may raise. That is an error of ours, and the client keeps its tensors."""

import contextlib

import pytest

import ir
import runners
from router import Client, ops
from runners import ExecutionError
from runners.commands import Batch, Upload
from tests.servers import serving


class FaultyRunner(runners.NumpyRunner):
    """Raises in whichever hook `broken` names."""

    broken = None

    def visit(self, hook):
        if hook == self.broken:
            raise RuntimeError("planted fault")

    def open(self):
        self.visit("open")
        return super().open()

    def wait(self):
        self.visit("wait")

    def declines(self, op):
        self.visit("declines")

    def upload(self, array):
        self.visit("upload")
        return array

    def download(self, value):
        self.visit("download")
        return super().download(value)

    def prepare(self, graph, constants):
        self.visit("prepare")
        return super().prepare(graph, constants)

    @contextlib.contextmanager
    def running(self):
        self.visit("enter")
        yield
        self.visit("exit")


@pytest.fixture
def runner():
    return FaultyRunner()


@pytest.fixture(params=["local", "routed", "served", "served and routed"])
def connect(request, runner):
    placed = runners.RoutingRunner(runner, {"neg": "numpy"}) if "routed" in request.param else runner
    with serving(placed) if "served" in request.param else contextlib.nullcontext() as server:
        yield lambda: Client(str(server.address) if server else placed)


def test_wait(runner, connect):
    with connect() as client:
        x = client.tensor(2) + 1
        runner.broken = "wait"
        with pytest.raises(ExecutionError, match=r"waiting for the runner FaultyRunner.*planted fault"):
            client.sync()
        runner.broken = None
        client.sync()
        assert x.item() == 3


@pytest.mark.parametrize("hook", ["declines", "upload", "download", "enter", "exit"])
def test_a_hook_of_live_ops(runner, connect, hook):
    with connect() as client:
        x = client.tensor(2) + 1
        client.sync()
        runner.broken = hook
        with pytest.raises(ExecutionError, match="planted fault"):
            (-(x + client.tensor(1)) + -x).item()
        runner.broken = None
        assert (x * 2).item() == 6


@pytest.mark.parametrize("hook", ["declines", "upload", "prepare", "enter", "exit"])
def test_a_hook_of_a_replay(runner, connect, dense, hook):
    with connect() as client:
        x = client.tensor(2) + 1
        client.sync()
        runner.broken = hook
        with pytest.raises(ExecutionError, match="planted fault"):
            client.run(dense.graph, dense.x).numpy()
        runner.broken = None
        assert x.item() == 3
        assert (client.run(dense.graph, dense.x).numpy() == dense.expected).all()


def test_an_upload_outlasts_a_context_that_fails(runner):
    with Client(runner) as client:
        runner.broken = "enter"
        x = client.tensor(2)
        spoiled = ops.relu(x)
        client.flush()
        runner.broken = None
        assert x.item() == 2
        with pytest.raises(ExecutionError, match="planted fault"):
            spoiled.item()


def test_open(runner, connect):
    runner.broken = "open"
    with pytest.raises(ir.OpstreamError, match=r"FaultyRunner cannot be opened.*planted fault"):
        connect()
    runner.broken = None
    with connect() as client:
        assert client.tensor(1).item() == 1


@pytest.mark.parametrize("hook", ["wait", "enter", "exit"])
def test_a_hook_while_an_op_is_timed(runner, dense, hook):
    x = ir.TensorIr(0, dense.x.shape, ir.DType.F32)
    with contextlib.closing(runner.open()) as session:
        session.submit(Batch([Upload(x, dense.x)]))
        runner.broken = hook
        with pytest.raises(ExecutionError, match=r"relu.*planted fault"):
            session.time(ir.ReluOpIr.create(x, lambda: 1))
        assert (session.read(x) == dense.x).all()
