import contextlib

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import ir
import router
from benchmarks.training import TorchDigits
from examples import digits
from router import Client
from tests.remote.proxy import Proxy


def test_the_saved_network_reads_95_percent_of_held_out_digits(run_example, tmp_path):
    printed = run_example("digits.py")

    _, held_out = digits.split_digits(np.random.default_rng(0))
    with Client() as client:
        logits = client.run(ir.load(tmp_path / "digits.ops"), images=held_out.images).numpy()
    accuracy = np.mean(logits.argmax(-1) == held_out.labels)
    assert accuracy >= 0.95
    assert f"{accuracy:.1%} of 359 held-out digits" in printed
    assert "max_pool2d(" in printed


@pytest.fixture(autouse=True)
def _one_thread():
    """The matrices are tiny, and two libraries' idle threads would only fight."""
    with threadpool_limits(1):
        yield


class Training:
    """The example's step in f64, with a learning rate that changes each time, beside PyTorch's."""

    def __init__(self, client):
        random = np.random.default_rng(1)
        self.data, _ = digits.split_digits(random)
        initial = {name: array.astype(np.float64) for name, array in digits.initial_parameters(random).items()}
        self.state, self.peer = digits.initial_state(client.tensors(initial)), TorchDigits(initial)
        self.captures = 0
        self.jitted = router.jit(self.counted_step)

    def counted_step(self, *arguments):
        self.captures += 1
        return digits.train_step(*arguments)

    def step(self, done):
        rows = slice(done * 16, done * 16 + 32)
        self.batch = self.data.images[rows].astype(np.float64), self.data.labels[rows]
        rate = 0.01 * 0.97**done
        self.state, loss = self.jitted(self.state, *self.batch, rate, done + 1)
        return loss.item(), self.peer.step(*self.batch, rate)


@pytest.mark.parametrize("runner", ["numpy", "torch", "server"])
def test_adam_follows_pytorch_with_one_capture_and_flat_memory(runner, request):
    with Client(request.getfixturevalue("server").address if runner == "server" else runner) as client:
        training, losses, held = Training(client), [], set()
        for done in range(50):
            losses.append(training.step(done))
            client.sync()
            stats = client.stats()
            held.add((stats.live_tensors, stats.live_bytes, stats.stored_tensors, stats.stored_bytes))
    ours, theirs = np.transpose(losses)
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-8)
    assert ours[-1] < ours[0] / 5
    assert training.captures == 1
    assert len(held) == 1


def test_a_step_on_a_server_sends_its_batch_and_little_else(server):
    with contextlib.closing(Proxy(server.port)) as proxy, Client(proxy.address) as client:
        training = Training(client)
        training.step(0)
        for done in range(1, 4):
            before = proxy.passed
            training.step(done)
            assert 0 < proxy.passed - before - sum(array.nbytes for array in training.batch) < 2000
