"""A graph with named sizes: one copy of its weights, little work for each size, and memory that stays flat."""

import gc
import weakref

import attrs
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ir
import router
import runners
from router import Client, ops
from router.graph_cache import MAX_GRAPHS, MAX_SIZES
from runners.specs import resolve
from tests.sized_layers import SizedLayers
from tests.states import with_state

FLOOD = range(1, 2 * MAX_SIZES + 8)


class Counting(runners.NumpyRunner):
    """Notes the rows of each graph that it prepares, and the bytes of each upload."""

    def __init__(self):
        self.prepared, self.uploads = [], []

    def prepare(self, graph, constants):
        self.prepared.append(list(graph.inputs.values())[-1].shape[0])
        return super().prepare(graph, constants)

    def upload(self, array):
        self.uploads.append(array.nbytes)
        return array


@pytest.fixture(params=["numpy", "numba", "torch", "onnxruntime"])
def runner(request):
    """Imported before memory is traced, which would be slow."""
    return resolve(request.param)


def test_sizes_share_the_weights_which_go_with_the_graph(runner, allocated):
    with Client(runner) as client:
        SizedLayers(64).check(client, 20)  # Compiles.
        client.sync()
        start, layers = allocated(), SizedLayers(1024)  # 4 MiB
        layers.check(client, 20)
        first = allocated()
        for rows in range(21, 27):
            layers.check(client, rows)
        assert allocated() - first < 2
        del layers
        client.sync()
        assert allocated() - start < 2
        assert client.stats().stored_tensors == 0


@pytest.mark.parametrize("routes", [None, {"linear": "numba"}])
def test_weights_are_packed_once_though_sizes_are_evicted(monkeypatch, routes):
    from runners.numba.compiler.weights import Weights

    packings, make, layers = [], Weights._made, SizedLayers(128)
    monkeypatch.setattr(Weights, "_made", lambda *arguments: packings.append(1) or make(*arguments))
    with Client("numpy" if routes else "numba", routes) as client:
        for rows in [*FLOOD, *FLOOD[:8]]:
            layers.check(client, rows + 3)
        assert len(packings) == 2
        assert client.stats().stored_tensors < 8
        del layers
        client.sync()
        assert client.stats().stored_tensors == 0


def test_a_flood_of_sizes_evicts_neither_other_graphs_nor_sizes_that_came_back():
    runner, layers = Counting(), SizedLayers(8)
    fixed = layers.graph.with_sizes(rows=1000)
    with Client(runner) as client:
        for _ in range(2):
            client.run(fixed, np.ones((1000, 8), np.float32)).numpy()
            for rows in (500, 500, *FLOOD):
                layers.check(client, rows)
    assert runner.prepared == [1000, 500, *FLOOD, *FLOOD]
    assert len(FLOOD) > MAX_GRAPHS


def test_the_stages_of_a_graph_count_as_one_prepared_graph():
    def sieve(x):
        for limit in range(2 * MAX_GRAPHS):
            x = x[x > limit]
        return x @ weight[: x.shape[0]]

    runner, x, weight = Counting(), np.arange(100, dtype=np.float32), np.ones((100, 8), np.float32)
    with Client(runner) as client:
        weight = client.tensor(weight)
        staged, plain = (router.capture(function, x) for function in (sieve, router.ops.neg))
        for _ in range(2):
            assert client.run(plain, x).numpy()[1] == -1
            assert_array_equal(client.run(staged, x), np.full(8, x[2 * MAX_GRAPHS :].sum()))
        assert len(runner.prepared) == 2 * MAX_GRAPHS + 2

        others = [router.capture(router.ops.neg, x) for _ in range(MAX_GRAPHS)]
        for graph in (*others, staged):
            client.run(graph, x).numpy()
        assert len(runner.prepared) == 5 * MAX_GRAPHS + 3


def test_graphs_from_with_sizes_upload_the_weights_once():
    runner, layers = Counting(), SizedLayers(8)
    graphs = [layers.graph.with_sizes(rows=rows) for rows in (1, 2, 3)]
    with Client(runner) as client:
        for rows, graph in enumerate(graphs, 1):
            x = layers.input(rows)
            assert_array_equal(client.run(graph, x), layers.expected(x))
        layers.check(client, 4)
    assert runner.uploads.count(layers.weight.nbytes) == 1


def test_the_functions_of_a_graph_with_state_share_its_plans_and_its_weights():
    def forward(state, x):
        return x @ layers.weight + state["total"], {"total": state["total"] + x.sum(0)}

    runner, layers = Counting(), SizedLayers(8)
    graph, x = with_state(forward, {"total": np.zeros(8, np.float32)}, ir.Spec(("rows", 8))), layers.input(2)
    with Client(runner) as client:
        steps = [router.stateful(one, client) for one in [graph] * (MAX_GRAPHS + 1) + [graph.with_sizes(rows=2)]]
        for calls in range(2):
            for step in steps:
                assert_array_equal(step(x), x @ layers.weight + calls * x.sum(0))
        assert (len(runner.prepared), runner.uploads.count(layers.weight.nbytes)) == (2, 1)
        del graph, steps, step
        client.sync()
        assert client.stats().stored_tensors == 0


def test_weights_on_the_runner_neither_count_as_live_nor_keep_the_client_alive():
    client, layers = Client(), SizedLayers(8)
    layers.check(client, 2)
    assert client.stats().live_tensors == 0
    gc.disable()
    try:
        reference = weakref.ref(client)
        del client
        assert reference() is None
    finally:
        gc.enable()


def test_weights_that_are_the_clients_own_tensors_stay_the_programs(normal):
    with Client("numba") as client:
        weight = client.tensor(array := normal(4, 4).round())
        graph = router.capture(lambda x: x @ weight, ir.Spec(("rows", 4)))
        for rows in (1, 2):
            assert_array_equal(client.run(graph, x := normal(rows, 4).round()), x @ array)
        del graph
        client.sync()
        assert_array_equal(weight, array)


def test_a_failed_upload_is_sent_again():
    class Flaky(runners.NumpyRunner):
        failures = 1

        def upload(self, array):
            if array.shape == (8, 8) and self.failures:
                self.failures -= 1
                raise MemoryError
            return array

    layers = SizedLayers(8)
    with Client(Flaky()) as client:
        with pytest.raises(runners.ExecutionError, match="MemoryError"):
            layers.check(client, 2)
        for rows in (3, 2):
            layers.check(client, rows)


@pytest.mark.parametrize("spec", ["numpy", "numba"])
def test_the_memory_limit_holds_for_each_size(spec):
    graph = router.capture(lambda x: (x[:, None] * x).max(), ir.Spec(("n",)))
    loaded = ir.loads(ir.dumps(graph), max_memory="1M")
    with Client(spec) as client:
        for n in (4, 1000, 200, 1000):
            x = np.arange(n, dtype=np.float32)
            if n == 1000:
                with pytest.raises(runners.ExecutionError, match=r"mul.*past the limit of 1\.00 MiB"):
                    client.run(loaded, x)
            else:
                assert client.run(loaded, x).item() == (n - 1) ** 2


@pytest.mark.parametrize("spec", ["numpy", "numba"])
def test_a_recording_has_each_size_with_numbers_and_the_weights_once(spec, tmp_path):
    layers = SizedLayers(128)
    with Client(spec) as client:
        layers.check(client, 2)
        with client.record(tmp_path / "run.ops"):
            for rows in (2, 5, 2):
                layers.check(client, rows)
        layers.check(client, 6)
        recording = ir.load(tmp_path / "run.ops")
        assert not recording.dims
        assert [value.shape for value in recording.constants.values()].count((128, 128)) == 1
        for found, rows in zip(client.run(recording).values(), (2, 5, 2), strict=True):
            assert_array_equal(found, layers.expected(layers.input(rows)))


def encoder(normal):
    table, positions, weights = normal(50, 64), normal(70, 64), normal(2, 4, 64, 64) / 8

    def forward(ids):
        batch, length = ids.shape
        x = ops.embedding(table, ids) + ops.embedding(positions, ids.client.arange(length))
        hidden = ops.expand((ids == 0).reshape(batch, 1, 1, length), (batch, 1, length, length))
        for *projections, last in weights:
            heads = [ops.linear(x, one).reshape(batch, length, 2, 32).transpose(1, 2) for one in projections]
            mixed = ops.attention(*heads, hidden).transpose(1, 2).reshape(batch, length, 64)
            x = ops.layer_norm(ops.gelu(ops.linear(mixed, last)) + x, table[0])
        return x / length

    return forward


def test_on_numba_a_size_gives_the_same_bits_each_time_and_needs_no_compiler(normal):
    from runners.numba.compiler.emitters import code_for

    forward, random = encoder(normal), np.random.default_rng(0)
    graph = router.capture(forward, ir.Spec((ir.Dim("batch", 0), ir.Dim("length", 1, 70)), "i64"))
    with Client("numba") as client, Client("numpy") as reference:

        def check(*shape):
            ids = random.integers(0, 50, shape)
            found = client.run(graph, ids).numpy()
            assert_allclose(found, forward(reference.tensor(ids)), atol=1e-4)
            assert_array_equal(client.run(graph, ids), found)

        for shape in [(0, 3), (1, 1), (8, 60), (8, 9), (8, 20)]:
            check(*shape)
        compilations = code_for.cache_info().misses
        for shape in [(2, 7), (3, 33), (5, 64), (7, 4), (4, 70), (6, 17)]:
            check(*shape)
        assert code_for.cache_info().misses == compilations


def test_on_numba_a_failure_names_its_own_op_among_those_of_one_form():
    table = np.zeros((4, 2), np.float32)

    def lookups(ids):
        with router.scope("first"):
            first = ops.embedding(table, ids)
        with router.scope("second"):
            return first, ops.embedding(table, ids + 1)

    with Client("numba") as client:
        first, second = client.run(router.capture(lookups, ir.Spec(("n",), "i64")), np.array([3]))
        assert_array_equal(first, 0)
        with pytest.raises(runners.ExecutionError, match=f"test_sizes.py:{lookups.__code__.co_firstlineno + 4}"):
            second.numpy()


def test_a_size_can_be_prepared_in_the_middle_of_a_capture():
    graph = router.capture(lambda x, y: ops.relu(ops.exp(x) + ops.exp(y)), ir.Spec(("a",)), ir.Spec(("b",)))
    with Client("numba") as client:
        queued = client.run(graph, np.zeros(3, np.float32), np.zeros(1, np.float32))
        router.capture(lambda x: client.sync() or x, ir.Spec(("n",)))
        assert_array_equal(queued, [2, 2, 2])


def test_a_users_op_meets_only_numbers_on_numba():
    @attrs.frozen
    class TimesRowsOpIr(ir.OpIr):
        x: ir.TensorIr
        out: ir.Output

        @classmethod
        def create(cls, x, new):
            return cls(x, ir.TensorIr(new(), x.shape, x.dtype))

    runners.NumbaRunner.kernel(TimesRowsOpIr)(lambda op, x: x * int(op.x.shape[0]))
    graph = router.capture(
        lambda x: x.client.register(TimesRowsOpIr.create(x.ir, x.client.create_empty_handle))[0], ir.Spec(("n",))
    )
    with Client("numba") as client:
        for n in (2, 3):
            assert_array_equal(client.run(graph, np.ones(n, np.float32)), n)


def test_onnxruntime_copies_the_weights_only_for_the_first_size_that_comes_back(monkeypatch):
    from runners.onnxruntime.model import Model

    copied, build, layers = [], Model.__init__, SizedLayers(128)

    def spy(model, ops, outputs, constants, *others):
        copied.append(any(array.size >= layers.weight.size for array in constants.values()))
        build(model, ops, outputs, constants, *others)

    monkeypatch.setattr(Model, "__init__", spy)
    with Client("onnxruntime") as client:
        for rows in (1, 2, 3, 2, 1, 3, 2):
            layers.check(client, rows)
    assert copied == [False, False, False, True]


def test_inductor_compiles_only_a_few_sizes_and_only_when_they_come_back(monkeypatch):
    from runners.inductor import runner

    compiled, layers = [], SizedLayers(8)
    monkeypatch.setattr(runner, "MAX_COMPILED_SIZES", 2)
    monkeypatch.setattr(runner, "compile_function", lambda f, examples: compiled.append(len(examples[-1])) or f)
    with Client("inductor") as client:
        for rows in (1, 2, 3, 4, 3, 3, 1, 2, 2):
            layers.check(client, rows)
    assert compiled == [3, 1]
