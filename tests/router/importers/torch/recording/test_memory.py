"""Views, writes in place and shared memory. Each program's result is replayed, and held to PyTorch's."""

import copy
import random

import numpy as np
import pytest
import torch

from ir.unknown import StandIn
from tests.router.importers.torch.recording.test_layouts import random_view


def through_a_view(x):
    y = x * 2
    row, column = y[1], y[:, 2]
    row += 10
    column *= 3
    return y + row


def through_the_base(x):
    y = x + 1
    before = y.T[1:]
    y.neg_()
    return before * 1


def into_empty_memory(x):
    out = torch.empty(2, 3, 4)
    out[0] = x
    torch.mul(x, x, out=out[1])
    return out


def into_an_input(x):
    x[:, 0] = x[:, 1] * 2
    x[:, 3] = x[:, 0] + 1
    return x.sum(1)


def after_a_change_of_shape(x):
    y = x.exp()
    y.t_().unsqueeze_(0)
    y[0, 1].zero_()
    return y


def into_memory_that_is_resized(x):
    out = x.new_empty(0)
    torch.add(x, 1, out=out)
    x.tolist(), out.tolist()
    return torch.cat([x, x], out=out.resize_(0))


def on_a_diagonal(x):
    y = x @ x.T
    y.diagonal().add_(5)
    y.unfold(1, 1, 2).mul_(2)
    return y


def through_data(x):
    y = x * 2
    y.data.add_(1)
    y.data = y.data * 3
    return y - 1


def in_inference_mode(x):
    with torch.inference_mode():
        y = (x * 2).reshape(4, 3)
        y.T.reshape(-1).zero_()  # A copy.
        y.contiguous().to(torch.float32).flatten()[:2] = 7
        return torch.nn.functional.dropout(y, training=False, inplace=True) + 1


PROGRAMS = [
    through_a_view,
    through_the_base,
    into_empty_memory,
    into_an_input,
    after_a_change_of_shape,
    into_memory_that_is_resized,
    on_a_diagonal,
    through_data,
    in_inference_mode,
]


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_write_reaches_every_alias_and_follows_from_the_input(program, recorded, replayed):
    x = torch.arange(12.0).reshape(3, 4).clone()
    graph = recorded(lambda: program(x).tolist(), "read")
    assert not any(isinstance(op, StandIn) for op in graph.ops)
    expected = program(torch.arange(12.0).reshape(3, 4).clone())
    np.testing.assert_allclose(replayed(graph)[-1], expected.numpy(), rtol=1e-6)
    data = [value.numpy().ravel() for name, value in graph.constants.items() if name.startswith("data")]
    assert all(set(array) <= set(range(12)) for array in data if array.size > 1), "a result was stored as data"


@pytest.mark.parametrize("seed", range(3))
def test_random_reads_and_writes(seed, recorded, replayed):
    draw, seen = random.Random(seed), []
    memories = [torch.arange(48.0).view(2, 4, 6), torch.from_numpy(np.ones((6, 4), np.float32))]

    def program():
        memories.append(memories[0].transpose(0, 2) * 2)
        for number in range(150):
            view = random_view(draw.choice(memories), draw)
            overlaps = view.numel() > len(set(addresses(view)))
            match draw.choice(["read", "add", "fill", "numpy", "random"]):
                case "add" if not overlaps:
                    view.add_(view.clone().flip(list(range(view.ndim))), alpha=-1).clamp_(-99, 99)
                case "fill":
                    view.fill_(number)
                case "numpy" if draw.random() < 0.3:
                    view.numpy()[...] = -number
                case "random" if not overlaps:
                    view.random_(9)
                case _:
                    seen.append((view + 1).tolist())

    def addresses(view):
        steps = np.indices(view.shape).reshape(view.ndim, view.numel()).T
        return steps @ np.array(view.stride(), int)

    graph = recorded(program, "read")
    for found, expected in zip(replayed(graph), graph.expected.values(), strict=True):
        np.testing.assert_array_equal(found, expected.numpy())
    stored = [value.numpy().tolist() for value in graph.expected.values()]
    assert len(seen) > 30
    assert all(one in stored for one in seen)


@pytest.mark.parametrize("share", [torch.Tensor.numpy, np.asarray, np.from_dlpack], ids=["early", "array", "dlpack"])
def test_memory_that_another_library_changes_is_stored_again(share, recorded, replayed):
    def program():
        y = torch.ones(4) * 2
        array = share(y)
        (y + 1).tolist()
        writable(array)[1] = 50
        y[:1].add_(1)
        (y[:2] + 1).tolist()
        writable(array)[0] = 70
        (y[:2] + 1).tolist()

    assert [one.tolist() for one in replayed(recorded(program))[-3:]] == [[3] * 4, [4, 51], [71, 51]]


def writable(array):
    return np.ctypeslib.as_array(
        (np.ctypeslib.as_ctypes_type(array.dtype) * array.size).from_address(array.ctypes.data)
    )


def test_a_write_by_a_python_function_is_stored(recorded, replayed):
    graph = recorded(lambda: (torch.ones(2).apply_(lambda number: number + 4) * 2).tolist())
    assert replayed(graph)[0].tolist() == [10, 10]


def test_a_buffer_that_numpy_refills_is_stored_when_it_changes(recorded, replayed):
    array = np.zeros(3, np.float32)
    batch = torch.from_numpy(array)

    def program():
        for fill in (1, 1, 2):
            array[:] = fill
            batch.sum().item()

    graph = recorded(program)
    assert (replayed(graph), len(graph.constants)) == ([3, 3, 6], 2)


def test_only_the_batches_of_a_data_set_are_stored_and_equal_data_once(recorded):
    data, table = torch.randn(1000, 64), np.ones((64, 64), np.float32)
    graph = recorded(lambda: [data[start : start + 2] @ torch.tensor(table) for start in (0, 500, 0)])
    assert sorted(value.shape for value in graph.constants.values()) == [(2, 64), (2, 64), (64, 64)]


def test_data_is_stored_in_the_shape_that_the_program_had_it_in(recorded):
    x, data = torch.randn(2, 3, 4), torch.randn(10, 3, 4)
    graph = recorded(lambda: [one.transpose(0, 2).permute(1, 0, 2).exp() for one in (x, data[4:6])])
    assert [value.numpy().tolist() for value in graph.constants.values()] == [x.tolist(), data[4:6].tolist()]


def test_another_dtypes_view_and_a_deep_copy_are_right(recorded, replayed):
    def program():
        y = torch.ones(2) * 2
        y.view(torch.int32).add_(1 << 23)  # Doubles it.
        (copy.deepcopy(y) + y).tolist()

    graph = recorded(program)
    assert replayed(graph)[0].tolist() == [8, 8]
    assert not any(isinstance(op, StandIn) for op in graph.ops)


def test_complex_and_sparse_tensors_do_not_stop_it(recorded, replayed):
    x = torch.arange(8.0)

    def program():
        z = torch.fft.rfft(x * 2)
        z.conj().mul_(1j)
        z.real.add_(1)
        return (z.abs().to_sparse() * 2).to_dense() + z.imag

    graph = recorded(lambda: program().tolist())
    np.testing.assert_allclose(replayed(graph)[0], program().numpy(), rtol=1e-5)
