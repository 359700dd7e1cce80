"""A weight, and what is derived from it, is held once on a runner, and is freed with the last graph that uses it."""

import gc
import pickle

import attrs
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ir
import router
import runners
from router import Client, ops
from router.arrays import frozen_copy
from runners.specs import resolve


def copied(graph):
    """With arrays of its own."""
    constants = {name: ir.Constant(value.ir, frozen_copy(value.numpy())) for name, value in graph.constants.items()}
    return attrs.evolve(graph, constants=constants)


def layer(weight, rows):
    return router.capture(lambda x: ops.linear(x, weight), ir.Spec((rows, len(weight))))


@pytest.mark.parametrize("source", ["tensor", "array", "jit"])
def test_more_shapes_of_a_layer_add_no_copy_of_its_weight_on_numba(normal, allocated, source):
    weight = normal(2048, 2048)  # 16 MiB
    with Client("numba") as client:
        given, graphs = client.tensor(weight) if source == "tensor" else weight, []
        jitted = router.jit(lambda x: ops.linear(x, given))
        for rows in (1, 2, 3, 4, 5, 8, 16, 32):
            x = normal(rows, 2048)
            if source != "jit":
                graphs.append(layer(given, rows))
            y = jitted(client.tensor(x)) if source == "jit" else client.run(graphs[-1], x)
            assert_allclose(y, x @ weight, atol=1e-3)
            if rows == 1:
                first = allocated()
        gc.collect()
        assert allocated() - first < 8


@pytest.fixture(params=["numpy", "numba", "torch"])
def runner(request):
    """Imported before memory is traced, which would be slow."""
    return resolve(request.param)


def test_folded_and_packed_weights_are_shared_by_bytes_and_freed_with_the_last_graph(normal, runner, allocated):
    weight, statistics = normal(1024, 1024, 1, 1), np.full(1024, 4, np.float32)  # 4 MiB

    def block(x):
        doubled = x.client.tensor(weight) * 2
        return ops.batch_norm(ops.conv2d(x, doubled), statistics, statistics, statistics, statistics, epsilon=0)

    inputs = [normal(batch, 1024, 2, 2) for batch in (1, 2, 3)]
    warm, *graphs = (copied(router.capture(block, x)) for x in (inputs[0], *inputs))
    with Client(runner) as client:
        client.run(warm, inputs[0]).numpy()  # Compiles.
        del warm
        client.sync()
        start, held = allocated(), []
        for index, x in enumerate(inputs):
            expected = (2 * np.einsum("oc,nchw->nohw", weight[:, :, 0, 0], x) - 4) * 2 + 4
            assert_allclose(client.run(graphs[index], x), expected, atol=2e-3)
            held.append(allocated() - start)
        assert held[0] > 3.5
        assert held[-1] - held[0] < 2
        del graphs[:2]
        client.sync()
        assert_allclose(client.run(graphs[0], x), expected, atol=2e-3)
        graphs.clear()
        client.sync()
        assert allocated() - start < 2 - 3 * 4  # The graphs' own arrays are gone too.


@pytest.mark.parametrize("runner", ["numpy", "numba", "torch", "onnxruntime"])
def test_weights_that_differ_anywhere_are_kept_apart(runner):
    """Only a sample of an upload is hashed, and these changes lie outside it. -0.0 equals 0.0, but not in its bytes."""
    weights = [np.zeros((256, 256), np.float32) for _ in range(5)]
    weights[1][0, 1], weights[2][255, 255], weights[3][100, 7], weights[4][0, 1] = 1, 2, -0.0, 1
    graphs = [router.capture(lambda x, w=w: (x @ w, 1 / (x.client.tensor(w) * 1)), ir.Spec((8, 256))) for w in weights]
    x = np.ones((8, 256), np.float32)
    with Client(runner) as client, np.errstate(divide="ignore"):
        for graph, weight in zip(graphs := list(map(copied, graphs)), weights, strict=True):
            for found, expected in zip(client.run(graph, x), (x @ weight, 1 / weight), strict=True):
                assert_array_equal(found, expected)


@pytest.mark.parametrize("runner", ["numpy", "numba", "torch", "onnxruntime"])
def test_other_options_or_statistics_give_other_derived_weights(normal, runner):
    weight, x, ones = normal(128, 128, 1, 1), np.ones((1, 128, 4, 4), np.float32), np.ones(128, "f")
    cases = [(0.0, 1, 0), (-0.0, 1, 0), (0.0, 4, 0), (0.0, 1, 3)]

    def block(x, zero, variance, epsilon):
        held = x.client.tensor(weight)
        normalised = ops.batch_norm(ops.conv2d(x, held), ones, 0 * ones, 0 * ones, variance * ones, epsilon=epsilon)
        return normalised, 1 / (ops.abs(held) * zero)

    graphs = [router.capture(lambda x, case=case: block(x, *case), x) for case in cases]
    with Client(runner) as client:
        for graph, (zero, variance, epsilon) in zip(graphs, cases, strict=True):
            normalised, infinite = client.run(graph, x)
            assert_allclose(
                normalised.numpy()[0, :, 0, 0], weight.sum((1, 2, 3)) / (variance + epsilon) ** 0.5, atol=1e-4
            )
            assert_array_equal(infinite, np.copysign(np.inf, zero))


def test_an_array_that_the_user_changes_between_graphs_is_read_again():
    weight, x, graphs = np.zeros((256, 256), np.float32), np.ones((8, 256), np.float32), []
    graph = layer(weight, 8)
    with Client("numba") as client:
        for value in (1, 2):
            weight[0, 1] = value
            constants = {name: ir.Constant(constant.ir, weight) for name, constant in graph.constants.items()}
            graphs.append(attrs.evolve(graph, constants=constants))
            assert_array_equal(client.run(graphs[-1], x), x @ weight)


def test_a_result_computed_from_a_weight_does_not_keep_it_alive(runner, allocated):
    def run(value):
        weight = np.full((1024, 1024), value, np.float32)
        return client.run(router.capture(lambda: ops.max(client.full((), 0.0) + weight) * 2))

    with Client(runner) as client:
        run(0).item()
        start, results = allocated(), []
        for value in (1, 2, 3):
            results.append(run(value))
            assert results[-1].item() == 2 * value
        gc.collect()
        client.sync()
        assert allocated() - start < 2


def test_overwriting_a_mapped_file_harms_no_other_graph_or_tensor(runner, tmp_path):
    old, new, x = np.ones((512, 512), np.float32), np.ones((512, 512), np.float32), np.ones((8, 512), np.float32)
    new[3, 5] = 1001
    mapped, twin, changed = (tmp_path / f"{name}.ops" for name in ("mapped", "twin", "changed"))
    for path, weight in ((mapped, old), (twin, old), (changed, new)):
        router.capture(lambda x, w=weight: x @ x.client.tensor(w).transpose(0, 1), x).save(path)
    with Client(runner) as client:
        first, second, live = ir.load(mapped, mmap=True), ir.load(twin, mmap=True), client.tensor(old)
        for graph in (first, second):
            assert_array_equal(client.run(graph, x), 512)
        with mapped.open("r+b") as file:
            file.write(changed.read_bytes())
        assert_array_equal(live, old)
        assert_array_equal(client.run(second, x), 512)
        for mmap in (False, True):
            assert_array_equal(client.run(ir.load(changed, mmap=mmap), x), x @ new.T)


def test_mapped_files_share_their_packed_weights(tmp_path, allocated):
    with Client("numba") as client:
        graphs, held = [], []
        for rows in (4, 8):
            layer(np.ones((1024, 1024), np.float32), rows).save(tmp_path / f"{rows}.ops")
            graphs.append(ir.load(tmp_path / f"{rows}.ops", mmap=True))
            assert_array_equal(client.run(graphs[-1], np.ones((rows, 1024), np.float32)), 1024)
            gc.collect()
            held.append(allocated())
    assert held[1] - held[0] < 2


def test_a_users_ops_that_print_alike_are_folded_apart():
    @attrs.frozen
    class HiddenFactorOpIr(ir.OpIr):
        x: ir.TensorIr
        factor: float = attrs.field(repr=False)
        out: ir.Output

        @classmethod
        def create(cls, x, factor, new):
            return cls(x, factor, ir.TensorIr(new(), x.shape, x.dtype))

    class Mine(runners.NumpyRunner):
        graph_passes = ("eliminate_common_subexpressions", "fold_constants")

    Mine.kernel(HiddenFactorOpIr)(lambda op, x: x * op.factor)

    def program():
        x = client.ones(1)
        return [
            client.register(HiddenFactorOpIr.create(x.ir, k, client.create_empty_handle))[0] + 0 for k in (2.0, 3.0)
        ]

    with Client(Mine()) as client:
        assert [result.item() for result in client.run(router.capture(program))] == [2, 3]


def test_loaded_and_captured_graphs_share_equal_weights(normal):
    weight = normal(256, 256)
    data = ir.dumps(layer(weight, 2))
    gc.collect()
    graphs = [ir.loads(data) for _ in range(2)] + [layer(weight, 1), layer(weight + 1, 1)]
    first, *others = (constant.numpy() for graph in graphs for constant in graph.constants.values())
    assert [np.shares_memory(first, other) for other in others] == [True, True, False]


def test_equal_constants_keep_their_own_names():
    zeros = np.zeros((256, 256), np.float32)
    inner = router.capture(lambda x: x + x.client.tensor(zeros, name="a") - x.client.tensor(zeros, name="b"), zeros)
    with Client() as client:
        outer = router.capture(lambda x: client.run(inner, x), zeros)
        assert_array_equal(client.run(router.with_constants(outer, {"b": zeros + 1}), zeros), -1)


def test_a_shared_upload_is_never_written_over():
    x = np.full(1 << 16, -1, np.float32)
    graph = router.capture(lambda x: ops.relu(x * 1) + ops.relu(x), x)
    with Client() as client:
        kept = client.tensor(x)
        assert_array_equal(client.run(graph, x), 0)
        assert_array_equal(kept, x)


def test_clients_of_one_runner_share_a_session_of_onnxruntime(monkeypatch):
    from runners.onnxruntime.model import Model

    built, build = [], Model.__init__
    monkeypatch.setattr(Model, "__init__", lambda *arguments: built.append(1) or build(*arguments))
    runner, x = resolve("onnxruntime"), np.ones((2, 256), np.float32)
    graphs = [copied(layer(np.full((256, 256), value, np.float32), 2)) for value in (1, 1, 2)]
    clients = [Client(runner) for _ in graphs]
    assert [client.run(graph, x).numpy()[0, 0] for client, graph in zip(clients, graphs, strict=True)] == [
        256,
        256,
        512,
    ]
    assert len(built) == 2


@pytest.mark.parametrize("spec", ["numpy", "numba:1", "torch", "onnxruntime"])
def test_a_runner_that_holds_weights_and_code_can_be_pickled_without_them(spec):
    runner, x = resolve(spec), np.ones((2, 256), np.float32)
    graph = layer(np.ones((256, 256), np.float32), 2)
    with Client(runner) as client:
        client.run(graph, x).numpy()
        (client.tensor(x) @ client.ones((256, 256))).numpy()
        data = pickle.dumps(runner)
    assert len(data) < 1000
    assert_array_equal(Client(pickle.loads(data)).run(graph, x), 256)
