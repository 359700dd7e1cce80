import random

import attrs
import numpy as np
import pytest

import ir
import router
from router import ops

X = ir.Spec((2, 2))
ONES = np.ones((2, 2), np.float32)


def lines(f, g, *examples):
    a, b = (router.capture(fn, *(examples or [X])) for fn in (f, g))
    assert len(router.diff(a, b)) == len(router.diff(b, a))
    return [line.split("    # ")[0] for line in map(str, router.diff(a, b))]


def test_ids_and_origins_play_no_part(dense, tmp_path):
    def shift(tensor):
        return attrs.evolve(tensor, id=1000 - tensor.id)

    graph = dense.graph
    graph.save(tmp_path / "bare.ops", origins=False)
    shifted = attrs.evolve(
        graph,
        ops=[op.rewired(shift) for op in graph.ops],
        inputs={name: shift(tensor) for name, tensor in graph.inputs.items()},
        outputs={name: shift(tensor) for name, tensor in graph.outputs.items()},
        constants={name: ir.Constant(shift(c.ir), c.source) for name, c in graph.constants.items()},
    )
    found = router.diff(shifted, ir.load(tmp_path / "bare.ops"))
    assert found.same
    assert not found
    assert str(found) == "no differences"


@pytest.mark.parametrize(
    ("f", "g", "expected"),
    [
        (lambda x: ops.exp(x), lambda x: ops.exp(ops.relu(x)), ["+ op 0: %1: f32[2,2] = relu(x)"]),
        (lambda x: ops.relu(ops.exp(x)), lambda x: ops.exp(x), ["- op 1: %2: f32[2,2] = relu(%1)"]),
        (
            lambda x: ops.exp(x) + 1,
            lambda x: ops.relu(x) + 1,
            ["- op 0: %1: f32[2,2] = exp(x)", "+ op 0: %1: f32[2,2] = relu(x)"],
        ),
        (lambda x: ops.softmax(x, 0), lambda x: ops.softmax(x, 1), ["~ op 0: softmax: dim 0 -> 1"]),
        (lambda x: x * 0.0, lambda x: x * -0.0, ["~ op 0: mul: rhs 0.0 -> -0.0"]),
        (lambda x: x * np.nan, lambda x: x * float("nan"), []),
        (lambda x: ops.exp(x) - x, lambda x: (y := ops.exp(x)) - y, ["~ op 1: sub: rhs x -> %1 (exp)"]),
        (
            lambda x: (ops.exp(x), ops.relu(x))[0],
            lambda x: (ops.exp(x), ops.relu(x))[1],
            ["~ output output: source %1 (exp) -> %2 (relu)"],
        ),
        (lambda x: {"y": x}, lambda x: {"y": x, "z": x}, ["+ output z: f32[2,2]"]),
        (lambda x: ops.exp(x), lambda y: ops.exp(y), ["~ input y: name x -> y"]),
        (lambda x: (x, x), lambda x: [x, x], ["~ graph: the outputs nest differently"]),
        (lambda x: x @ ONES, lambda x: (x + 2 * ONES) @ ONES, ["+ op 0: %1: f32[2,2] = add(x, constant0)"]),
        (
            lambda x: x @ ONES,
            lambda x: x @ (ONES * 1.5),
            ["~ constant constant0: 4 of 4 values differ, by at most 0.5 at [0, 0], relative norm 0.5"],
        ),
    ],
)
def test_each_kind_of_change(f, g, expected):
    assert lines(f, g) == expected


def test_shapes_and_dtypes():
    a, b = (router.capture(lambda x: ops.exp(x), spec) for spec in (X, ir.Spec((3,), "bf16")))
    found = [(change.subject, *attrs.astuple(*change.details)) for change in router.diff(a, b)]
    types = "f32[2,2]", "bf16[3]"
    assert found == [("input", "type", *types), ("op", "out", *types), ("output", "type", *types)]


def test_the_order_of_inputs_matters():
    assert lines(lambda x, y: x - y, lambda y, x: x - y, X, X) == ["~ graph: order of inputs (x, y) -> (y, x)"]


def test_a_branch_that_is_recorded_later_has_moved():
    def late(x):
        right = ops.tanh(ops.relu(ops.abs(x)))
        return ops.exp(x + ONES) - right

    found = lines(lambda x: ops.exp(x + ONES) - ops.tanh(ops.relu(ops.abs(x))), late)
    assert found == ["> op 0 -> 3: %4: f32[2,2] = add(x, constant0)", "> op 1 -> 4: %5: f32[2,2] = exp(%4)"]


def test_named_constants_keep_their_identity(client):
    w = client.tensors({"p": ONES, "q": 2 * ONES, "r": 2 * ONES})
    found = lines(lambda x: x @ w["p"] + w["q"], lambda x: x @ w["q"] + w["p"])
    assert found == ["~ op 0: matmul: rhs p -> q", "~ op 1: add: rhs q -> p"]
    assert lines(lambda x: x + w["q"], lambda x: x + w["r"]) == ["~ constant r: name q -> r"]


def test_recordings_differ_in_their_data_and_in_what_was_read(client, tmp_path):
    for name, value in (("a", 1), ("b", 3)):
        with client.record(tmp_path / name):
            (client.tensor(ONES * value) * 2).numpy()
    found = router.diff(ir.load(tmp_path / "a"), ir.load(tmp_path / "b"))
    assert [(change.subject, change.delta.max_abs) for change in found] == [("constant", 2), ("recorded value", 4)]


def chain(length, step, *, at=None, extra=None, taps=()):
    def forward(x):
        kept = []
        for index in range(length):
            x = step(extra(x) if index == at else x, index)
            kept += [x] * (index in taps)
        return ops.concat([*kept, x], 0) if taps else x

    return router.capture(forward, X)


def relu(x, index=0):
    return ops.relu(x)


def test_one_op_among_ten_thousand_identical_ones_is_one_line():
    taps = (10, 3000, 9990)
    (change,) = router.diff(chain(10_000, relu, taps=taps), chain(10_000, relu, at=5000, extra=relu, taps=taps))
    assert (change.kind, change.name) == ("added", "relu")
    assert 3000 < change.index_b <= 9990


@pytest.mark.parametrize("at", [0, 20, 49])
def test_an_insertion_renumbers_constants_and_is_still_one_line(at):
    def step(x, index):
        return x @ (ONES * index)

    (change,) = router.diff(chain(50, step), chain(50, step, at=at, extra=lambda x: step(x, -1)))
    assert (change.kind, change.index_b) == ("added", at)


def random_graph(seed, inserted):
    """A tangle of few kinds of op. With `inserted`, one more relu takes the place of a tensor from there on."""
    rng = random.Random(seed)
    at = rng.randrange(40)

    def forward(x):
        made = [x]
        for index in range(40):
            if inserted and index == at:
                made[-1] = ops.relu(made[-1])
            other = rng.choice(made)
            made.append(ops.relu(made[-1]) if rng.random() < 0.7 else made[-1] + other)
        return made[-1]

    return router.capture(forward, X)


def test_one_insertion_in_a_tangle_is_one_line():
    for seed in [*range(100), 206, 336]:  # In these two, the op goes in right after the input.
        found = router.diff(random_graph(seed, False), random_graph(seed, True))
        assert [(change.kind, change.name) for change in found] == [("added", "relu")], seed


def test_any_rewiring_is_noticed():
    graph, rng = random_graph(0, False), random.Random(0)
    for index in range(2, len(graph.ops)):
        op = graph.ops[index]
        source = rng.choice([old.out for old in graph.ops[:index] if old.out != op.inputs[0]])
        changed = op.rewired(lambda tensor, op=op, source=source: source if tensor == op.inputs[0] else tensor)
        assert router.diff(graph, attrs.evolve(graph, ops=[*graph.ops[:index], changed, *graph.ops[index + 1 :]]))


def test_it_takes_graphs(dense):
    with pytest.raises(ir.InvalidOpError, match=r"from capture or ir\.load, not a str"):
        router.diff(dense.graph, "other.ops")


def test_ranges_and_conditions_are_differences(encoder):
    assert router.diff(encoder.graph, ir.loads(ir.dumps(encoder.graph))).same
    assert list(map(str, router.diff(encoder.graph, encoder.captured(length=ir.Dim("length", 2), most=50)))) == [
        "~ size length: range 1 to 16 -> 2 or more",
        "- condition: batch*length <= 100",
        "+ condition: batch*length <= 50",
    ]


def test_a_named_size_against_a_number(encoder):
    changes = list(router.diff(encoder.graph, encoder.graph.with_sizes(length=5)))
    assert str(changes[0]) == "- size length: 1 to 16"
    assert "~ input mask: type f32[batch,length] -> f32[batch,5]" in map(str, changes)
    assert {change.kind for change in changes if change.subject == "op"} == {"changed"}
    assert [str(detail) for detail in changes[-1].details] == ["rhs length -> 5.0"]


def test_state_is_a_difference(running_total):
    graph = running_total()
    assert router.diff(graph, running_total()).same
    assert str(router.diff(graph, attrs.evolve(graph, state={}))) == "- state total: f32[2]"
    other = attrs.evolve(graph, state={"total": graph.ops[1].out})
    assert str(router.diff(graph, other)) == "~ state total: next value %3 (add) -> %2 (sum)"
    (change,) = router.diff(graph, running_total(start=(10, 21)))
    assert (change.name, change.delta.max_abs) == ("total", 1)


def test_a_numbered_constant_that_nothing_reads_is_paired_by_its_value():
    graph = router.capture(lambda x: x + ONES, X)
    unread = attrs.evolve(graph, ops=[], outputs={"output": graph.inputs["x"]})
    assert router.diff(unread, unread).same
    other = attrs.evolve(unread, constants={"constant0": attrs.evolve(unread.constants["constant0"], source=-ONES)})
    assert [change.kind for change in router.diff(unread, other)] == ["removed", "added"]
