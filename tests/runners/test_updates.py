"""A replay writes over an input whose last handle is gone, and never over one that anything can still see."""

import itertools

import attrs
import numpy as np
import pytest

import ir
import router
from router import Client, ops
from router.client import queue_of
from runners import updates
from runners.torch import TorchRunner
from tests.router.test_interrupts import interrupted
from tests.states import history
from tests.test_random_graphs import tangled

SHAPE = (64, 1024)
ROW = np.arange(1, SHAPE[1] + 1, dtype=np.float32)[None]
IN_PLACE = ["numpy", "numba", "torch"]


def slot(at):
    return ops.expand(at.reshape(1, 1), ROW.shape)


def with_row(array, at):
    return np.where(np.arange(SHAPE[0])[:, None] == at, ROW, array)


# Each is a function of a tensor and a position, and the same in NumPy.
UPDATES = {
    "slice": (lambda x, at: ops.dynamic_update_slice(x, ROW, 0, at), with_row),
    "scatter": (lambda x, at: ops.scatter(x, 0, slot(at), ROW), with_row),
    "reshaped": (lambda x, at: ops.scatter(x[None], 1, slot(at)[None], ROW[None]).reshape(SHAPE), with_row),
    "twice": (
        lambda x, at: ops.scatter(ops.scatter(x, 0, slot(at), ROW), 0, slot(at + 1), ROW),
        lambda x, at: with_row(with_row(x, at), at + 1),
    ),
    "momentum": (lambda x, at: ops.exp(at.cast("f32") * ROW * 0) + x * 0.5, lambda x, at: 1 + x * 0.5),
    "read first": (lambda x, at: x - x.T.T.max(0)[None] / 4, lambda x, at: x - x.max(0) / 4),
}


def address(tensor):
    return queue_of(tensor.client).read(tensor).ctypes.data


@pytest.fixture(params=IN_PLACE)
def local(request):
    with Client(request.param) as client:
        yield client


def warmed(client, name="slice"):
    """A jitted update, a value that it made and so could write over, and that value's contents."""
    step, x = router.jit(UPDATES[name][0]), client.tensor(np.ones(SHAPE, np.float32))
    x = step(x, 0)
    return step, x, x.numpy()


@pytest.mark.parametrize("name", UPDATES)
def test_a_dropped_input_is_written_over(local, name):
    step, x, expected = warmed(local, name)
    where = address(x)
    for at in range(1, 4):
        x, expected = step(x, at), UPDATES[name][1](expected, at)
        assert address(x) == where
        np.testing.assert_allclose(x.numpy(), expected, rtol=1e-6)


@pytest.mark.parametrize("dtype", ["f16", "bf16", "i8"])
@pytest.mark.parametrize(
    "update", [ops.dynamic_update_slice, lambda x, row, dim, at: ops.scatter(x, dim, slot(at), row)]
)
def test_a_cache_of_any_dtype_is_written_over(local, update, dtype):
    step, row = router.jit(lambda x, row, at: update(x, row, 0, at)), local.ones(ROW.shape, dtype)
    x = step(local.zeros(SHAPE, dtype), row, 0)
    where, x = address(x), step(x, row, 5)
    assert address(x) == where
    assert x.cast("f32").sum().item() == 2 * ROW.size


def test_a_state_stays_where_it_is(local):
    step = router.stateful(history(*SHAPE), local)
    step(ROW[0])
    where = address(step.state["rows"])
    totals = [step(ROW[0]) for _ in range(3)]
    assert [total[0].item() for total in totals] == [2, 3, 4]
    assert address(step.state["rows"]) == where


def test_the_weights_of_a_training_step_stay_where_they_are(local, normal):
    def train(weight, x):
        return weight - 0.01 * router.grad(lambda weight: (x @ weight).sum())(weight)

    step, x, start = router.jit(train), normal(8, SHAPE[0]), normal(*SHAPE)
    weight = step(local.tensor(start), x)
    where, weight = address(weight), step(weight, x)
    assert address(weight) == where
    np.testing.assert_allclose(weight.numpy(), start - 0.02 * x.sum(0)[:, None], atol=1e-5)


WITNESSES = {
    "a handle": lambda x: x,
    "a reshape": lambda x: x.reshape(-1),
    "a transpose": lambda x: x.T.T,
    "a slice": lambda x: x[:60],
    "a replay's output": lambda x: router.jit(lambda x: x)(x),
    "an array": lambda x: x.numpy(),
    "a torch.Tensor": lambda x: x.torch(),
    "DLPack": np.from_dlpack,
    "a read without a copy": lambda x: queue_of(x.client).read(x),
    "another client": lambda x: x.to(Client("numpy")),
    "another client on PyTorch": lambda x: x.to(Client("torch")),
}


@pytest.mark.parametrize("name", ["slice", "reshaped", "momentum"])
@pytest.mark.parametrize("witness", WITNESSES)
def test_what_still_sees_a_value_keeps_it_as_it_was(local, witness, name):
    step, x, before = warmed(local, name)
    seen, expected = WITNESSES[witness](x), before
    getattr(seen, "client", local).sync()
    for at in (1, 2):
        x, expected = step(x, at), UPDATES[name][1](expected, at)
        np.testing.assert_array_equal(x.numpy(), expected)
    found = np.asarray(seen).ravel()
    np.testing.assert_array_equal(found, before.ravel()[: found.size])


@pytest.mark.parametrize(
    "function",
    [
        lambda x, at: (ops.dynamic_update_slice(x, ROW, 0, at), x + 0),
        lambda x, at: ((view := x.reshape(-1)), ops.dynamic_update_slice(x, ROW, 0, at), view + 0)[1:],
        lambda x, at: ((view := x.T), ops.dynamic_update_slice(x, ROW, 0, at), view)[:0:-1],
        lambda x, at: (x + ops.flip(x, (0,)), x.sum()),
        lambda x, at: (ops.scatter(x, 0, (63 - x.client.arange(64))[:, None].expand(SHAPE), x),),
        lambda x, at: (ops.matmul(x, x.client.ones((1024, 1024))) + x,),
        lambda x, at: (x[:1].expand(SHAPE) * 2,),
    ],
)
def test_an_alias_inside_the_replay_is_respected(local, function, client):
    _, x, before = warmed(local)
    expected = function(client.tensor(before), client.tensor(3))
    outputs = router.jit(function)(x, local.tensor(3))
    del x
    for found, wanted in zip(outputs, expected, strict=True):
        np.testing.assert_array_equal(found.numpy(), wanted.numpy())


def test_a_tensor_that_is_given_twice_is_respected(local):
    _, x, before = warmed(local)
    written, other = router.jit(lambda x, y: (ops.dynamic_update_slice(x, ROW, 0, 3), y + 0))(x, x)
    del x
    np.testing.assert_array_equal(other.numpy(), before)
    np.testing.assert_array_equal(written.numpy(), with_row(before, 3))


def test_a_users_kernel_that_works_in_place_may_have_two_results():
    class Peaks(TorchRunner):
        pass

    Peaks.kernel(ir.TopkOpIr, in_place=True)(lambda op, x, out=None: tuple(x.topk(op.k, op.dim)))
    with Client(Peaks()) as client:
        values, _ = router.jit(lambda x: ops.topk(x, SHAPE[1]))(client.tensor(ROW.repeat(SHAPE[0], 0)))
        np.testing.assert_array_equal(values[:1], ROW[:, ::-1])


def test_a_broadcast_is_not_written_over(local):
    step, x, _ = warmed(local)
    x = step(x.reshape(-1)[: ROW.size * 40].reshape(40, -1)[39:].expand(SHAPE), 1)
    np.testing.assert_array_equal(x.numpy(), with_row(np.ones(SHAPE), 1))


def test_a_constant_of_a_graph_is_not_written_over(local):
    step, x, before = warmed(local)
    graph = router.capture(lambda y: x + y, ROW)
    local.run(graph, ROW).numpy()
    x = step(x, 1)
    x.numpy()
    np.testing.assert_array_equal(local.run(graph, ROW).numpy(), before + ROW)


def test_what_was_derived_from_a_value_is_not_found_again_after_an_update(local):
    def doubled(x):
        return router.capture(lambda y: ops.exp(x * 0) * x * 2 + y, ROW)

    step, x, _ = warmed(local)
    graph = doubled(x)
    kept = local.run(graph, ROW * 0)
    del graph
    local.sync()
    x = step(x, 1)
    np.testing.assert_array_equal(local.run(doubled(x), ROW * 0).numpy(), x.numpy() * 2)
    assert kept[1, 1].item() == 2


@pytest.mark.parametrize("source", ["array", "file"])
def test_start_values_are_not_written_over(local, source, tmp_path):
    graph, start = history(*SHAPE), np.zeros(SHAPE, np.float32)
    graph.save(tmp_path / "graph.ops")
    constants = {**graph.constants, "rows": ir.Constant(graph.constants["rows"].ir, start)}
    graph = ir.load(tmp_path / "graph.ops", mmap=True) if source == "file" else attrs.evolve(graph, constants=constants)
    step = router.stateful(graph, local)
    assert [step(ROW[0])[0].item() for _ in range(3)] == [1, 2, 3]
    assert not graph.constants["rows"].numpy().any()


@pytest.mark.parametrize(("first", "second"), list(itertools.permutations(IN_PLACE, 2)))
def test_memory_that_routed_runners_share_is_not_written_over(first, second):
    with Client(first, {"reshape": second}) as client:
        step, x, before = warmed(client)
        view = x.reshape(-1)
        client.sync()
        x = step(x, 1)
        np.testing.assert_array_equal(x.numpy(), with_row(before, 1))
        np.testing.assert_array_equal(view.numpy(), before.ravel())


def test_a_run_that_onnx_runtime_gives_up_is_done_again_on_the_same_inputs():
    def update(x, image):
        return x + 1, ops.max_pool2d(image, 2)

    step, image = router.jit(update), np.full((1, 1, 2, 2), np.nan, np.float32)
    with Client("onnxruntime") as client:
        x = client.zeros(SHAPE) + 1
        for count in (2, 3, 4):
            x, pooled = step(x, image)
            assert np.isnan(pooled.item())
            assert (x.numpy() == count).all()


def test_a_compiled_kernel_that_falls_back_finds_its_inputs_whole(normal):
    weight, image = normal(16, 16, 3, 3), normal(1, 16, 32, 32)
    image[0, 0, 0, 0] = np.inf  # Winograd's method finds this only as it runs.

    def update(x, image):
        return x + ops.conv2d(image, weight, padding=1)

    with Client("numba") as client, Client("numpy") as reference:
        step, x = router.jit(update), client.zeros(image.shape)
        x = step(x, np.ones_like(image))
        expected = update(reference.tensor(x.numpy()), reference.tensor(image)).numpy()
        x = step(x, image)
        np.testing.assert_allclose(x.numpy(), expected, atol=1e-3)


@pytest.mark.filterwarnings("ignore:Exception ignored in.*__del__")
def test_a_replay_that_ctrl_c_strikes_updates_once(client):
    step = router.jit(lambda x: ((x + 1) * 2 - 2) / 2 + 1)
    x = step(client.zeros(SHAPE))
    for point in itertools.count():
        client.sync()
        x = step(x)
        more = interrupted(client.sync, point)
        assert (x.numpy() == point + 2).all()
        if not more:
            break
    assert point > 20


@pytest.mark.parametrize("runner", IN_PLACE)
@pytest.mark.parametrize("seed", [1, 2, 3, 5])
def test_random_graphs_give_the_live_results_when_they_may_write_over_every_input(seed, runner, monkeypatch):
    monkeypatch.setattr(updates, "MIN_BYTES", 1)
    sample = tangled(seed)
    copied = router.jit(lambda inputs: [x | x if x.dtype == "bool" else ops.maximum(x, x) for x in inputs])
    with Client(runner) as client:
        graph = router.capture(
            lambda *inputs: [*client.run(sample.graph, *inputs), *[client.zeros(x.shape, x.dtype) for x in inputs]],
            *sample.inputs,
        )
        outputs = client.run(graph, *copied(list(map(client.tensor, sample.inputs))))
        sample.check({name: out.numpy() for name, out in zip(sample.graph.outputs, outputs, strict=False)})
