"""Real streams to start from: files and conversations, which between them hold every op and every kind of record."""

import collections
import functools

import attrs
import numpy as np

import ir
import router
from ir.codec.records import RecordWriter
from ir.codec.writer import write_graph
from ir.graph_data import StoredValue, all_dims
from ir.template import SizedGraph
from router import ops
from runners import testing
from runners.commands import Batch, Define, Fail, Forget, Run, Upload
from runners.errors import Failure
from runners.remote.messages import Message, write_message
from runners.remote.wire import PROTOCOL
from tests.fuzz.sketch import Flag, Sketcher, joined
from tests.named_sizes import NamedCase

CASES_AN_OP = 3
Pair = collections.namedtuple("Pair", ["values", "rest"])


@functools.cache
def cases():
    """For each op, a few small cases that set different fields."""
    found = collections.defaultdict(dict)
    for case in testing.cases():
        if sum(array.nbytes for array in case.inputs) <= 4096:
            found[case.name].setdefault(frozenset(case.arguments), case)
    return [case for kinds in found.values() for case in list(kinds.values())[:CASES_AN_OP]]


def files():
    yield from _files([*(_graph(case, bound=turn % 2) for turn, case in enumerate(cases())), *_programs()])
    yield from _files([_recording()] * 4)
    yield from files_with_named_sizes()


@functools.cache
def files_with_named_sizes():
    """A file for each op that reads a tensor, and programs that mix what format 2 adds.

    Each program comes four times: with and without ``mmap`` and ``recover``.
    """
    one_each = {case.name: case for case in reversed(cases()) if case.inputs and case.name != "split"}
    programs = [graph for graph in (_decoder(), _selections(), _sampler(), _quantized()) for _ in range(4)]
    return list(_files([*(NamedCase(case).graph() for case in one_each.values()), *programs]))


def _files(graphs):
    for turn, graph in enumerate(graphs):
        records = RecordWriter(sketcher := Sketcher())
        write_graph(graph, records)
        records.end()
        yield joined(turn % 4 | Flag.FORMAT_2 * bool(graph.stored or all_dims(graph) or graph.state), sketcher.frames)


def conversations():
    for turn, case in enumerate(cases()):
        uploads = list(map(Upload, case.op.inputs, case.inputs))
        read = ("read", case.op.outputs[0].id)
        yield _conversation((Batch([*uploads, case.op]), read), (Batch((), [case.op.outputs[0].id]), ("usage",)))
        if turn % 3 == 0:
            bound, free = case.op.inputs[turn % 2 :], case.op.inputs[: turn % 2]
            kind = SizedGraph if turn % 4 == 0 else ir.Graph
            define = Define(0, kind([case.op], _named(bound + free), _named(case.op.outputs)), bound)
            run = Batch([Run(0, free, case.op.outputs)])
            yield _conversation((Batch([*uploads, define]), None), (run, ("time",)), (Batch([Forget(0)]), read))
    spoiled = ir.TensorIr(0, (2,), ir.DType.F32)
    yield _conversation((Batch([Fail((spoiled,), Failure("it failed on the client"))]), ("sync",)))


def _named(tensors, prefix="t"):
    return {f"{prefix}{place}": tensor for place, tensor in enumerate(tensors)}


def _graph(case, *, bound):
    """The op, whose operands are constants if ``bound``, and else inputs with defaults."""
    inputs, outputs = _named(case.op.inputs), _named(case.op.outputs, "out")
    values = dict(zip(inputs, map(ir.Constant, case.op.inputs, case.inputs), strict=True))
    return ir.Graph([case.op], {}, outputs, values) if bound else ir.Graph([case.op], inputs, outputs, defaults=values)


def _decoder():
    """Sizes in inputs, options and scalars, a condition on them, and a cache."""
    length = ir.Dim("length", max=8)

    def step(x, mask):
        router.capturing.require(x.shape[0] * length <= 24)
        pooled = ops.split(ops.avg_pool1d(x, 2, ceil_mode=True), 1, 1)[0][:, :, :3].reshape(-1)
        cache = ops.dynamic_update_slice(np.zeros(8, np.float32), x.sum((0, 1)), np.int64(0), 0)
        return {"y": pooled / mask.shape[0] + mask[: length + 1].sum(), "cache": cache}

    graph = router.capture(step, ir.Spec(("batch", 2, length)), ir.Spec((ir.Dim("past", min=0) + 2 * length,)))
    name = next(name for name, constant in graph.constants.items() if constant.shape == (8,))
    return attrs.evolve(graph, state={name: graph.outputs["cache"]})


def _selections():
    """Sizes that depend on data, on one another and on nothing else, and a condition on one."""

    def select(x, n):
        chosen = ops.unique(x[x >= 0])
        router.capturing.require(chosen.shape[0] <= 2)
        return chosen[0] + ops.arange(n), chosen

    return router.capture(select, ir.Spec(("batch", 2), "i64"), ir.Spec((), "i8"))


def _sampler():
    """Ops that make tensors of named sizes, random ones too. Its state depends on sizes that depend on data."""

    def sample(x):
        batch, seed = x.shape[0], x.client.tensor(np.array([7]), name="seed")
        noise = ops.normal(seed, (batch, 3)) * x.client.full((batch, 1), batch, "f32") + ops.dropout(x, 0.5, seed)
        kept = noise[ops.uniform(seed, batch) < 0.5]
        return kept * x.client.arange(3 * kept.shape[0], dtype="f32").reshape(-1, 3), seed + kept.shape[0]

    graph = router.capture(sample, ir.Spec((ir.Dim("batch", min=0), 3)))
    name = next(name for name, constant in graph.constants.items() if constant.dtype == "i64")
    return attrs.evolve(graph, state={name: list(graph.outputs.values())[1]})


def _quantized():
    """Integer layers over named sizes, and a stored value."""

    def layers(x):
        scale = ops.sqrt(x.client.tensor(np.array([0.25], np.float32)))
        steps = ops.integer_conv(ops.quantize(x, scale, 3, "u8"), np.ones((2, 2, 3), np.int8), 3, padding="same")
        rows = ops.quantize(ops.dequantize(steps, scale).transpose(1, 2), scale)
        return ops.dequantize(ops.integer_matmul(rows, np.ones((2, 4), np.int8), None, np.zeros(4, np.int8)), scale)

    graph = router.capture(layers, ir.Spec(("batch", 2, "length")))
    root = next(op.out for op in graph.ops if op.name == "sqrt")
    return attrs.evolve(graph, stored={root.id: StoredValue(root, np.array([0.5], np.float32))})


def _recording():
    """A step of training as a recording of PyTorch has it: steps, a backward pass, stored values and what was read."""
    x, weight = np.ones((2, 3), np.float32), np.full((3, 2), 0.5, np.float32)
    graph = router.capture(lambda: router.grad(lambda w: ops.tanh(ops.linear(x, w)).sum())(weight))
    every = ir.Graph(graph.ops, {}, _named(op.outputs[0] for op in graph.ops), graph.constants)
    with router.Client() as client:
        values = {every.outputs[name]: tensor.numpy() for name, tensor in client.run(every).items()}
    return attrs.evolve(
        graph,
        ops=[attrs.evolve(op, origin=attrs.evolve(op.origin, step=1)) for op in graph.ops],
        stored={out.id: StoredValue(out, value, "gradient of w") for out, value in values.items()},
        expected={name: ir.Constant(out, values[out]) for name, out in graph.outputs.items()},
    )


def _programs():
    """Nested inputs and outputs, origins, recorded and stored values, a stand-in and an op that is not installed."""

    def program(x, more):
        with router.scope("body"):
            hidden = ops.relu(ops.linear(x, np.ones((3, 2), np.float32))) * more["scales"][0]
        return {"pair": Pair(hidden, None), 1: [hidden.sum(), (x,)]}

    graph = router.capture(program, ir.Spec((2, 3)), {"scales": [ir.Spec((2,))]})
    yield graph
    expected = {name: ir.Constant(out, np.ones(out.shape, np.float32)) for name, out in graph.outputs.items()}
    yield attrs.evolve(graph, expected=expected)
    unknown = ir.unknown.unknown_class("mystery", [(str(role), role) for role in ir.schema.Role])
    x, y, z = (ir.TensorIr(handle, (2,), ir.DType.F32) for handle in range(3))
    yield ir.Graph([unknown(x, (x, x), (1, "two"), y, (z,))], {"x": x}, {"y": y})
    stand_in = ir.unknown.stand_in_class("aten.mystery")((x,), (y,), (z,), origin=ir.Origin("a.py", 1, "b", True, 2))
    values = {name: ir.Constant(tensor, np.ones(2, np.float32)) for name, tensor in {"x": x, "y": y}.items()}
    yield ir.Graph(
        [stand_in], {}, {"z": z}, values, stored={z.id: StoredValue(z, np.ones(2, np.float32), "output of b")}
    )


def _conversation(*messages):
    records = RecordWriter(sketcher := Sketcher())
    records.add("hello", PROTOCOL)
    records.add("join", {"proof": b"", "session": None, "session_proof": b"", "strict": False, "heartbeat": 1.0})
    records.flush()
    for number, (batch, request) in enumerate(messages, 1):
        write_message(Message(number, batch, request), records)
    records.end()
    return joined(0, sketcher.frames)
