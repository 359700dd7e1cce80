import numpy as np
import pytest

from router import Client, ops
from runners.errors import ExecutionError
from runners.torch import TorchRunner


def client_that(defers):
    runner = TorchRunner()
    runner._defers = defers
    return Client(runner)


def test_a_read_raises_the_same_error_as_on_the_cpu_and_spares_other_tensors():
    messages = []
    for defers in (False, True):
        with client_that(defers) as client:
            table = client.tensor([[1], [2]], "f32")
            good, bad = (ops.embedding(table, np.array(indices)) for indices in ([1, 0], [0, -3]))
            with pytest.raises(ExecutionError, match="index -3 is out of range") as caught:
                (good + bad).sum().item()
            messages.append(str(caught.value))
            assert good.tolist() == [[2], [1]]
            client.sync()
    assert messages[0] == messages[1]


def test_sync_raises_once_however_many_ops_follow():
    with client_that(True) as client:
        x = client.tensor([1, 2], "i64")
        kept = [x // (x - 1) // 0 * 0 + 1, *(x // x for _ in range(250))]
        with pytest.raises(ExecutionError, match="divided by zero") as caught:
            client.sync()
        assert not hasattr(caught.value, "__notes__")
        client.sync()
        assert kept[-1].tolist() == [1, 1]


def test_an_index_into_an_empty_axis():
    with client_that(True) as client, pytest.raises(ExecutionError, match="index 4 is out of range for a size of 0"):
        ops.embedding(client.zeros((0, 2)), np.array([4])).numpy()
