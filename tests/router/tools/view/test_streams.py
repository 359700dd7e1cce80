"""The page for every kind of stream: it is drawn, and nothing that a user can press in it throws."""

import re
from pathlib import Path

import attrs
import numpy as np
import pytest

import ir
import router
import runners
from ir.schema import Role
from ir.unknown import unknown_class
from router import Client, ops

GOLDEN = sorted((Path(__file__).parents[3] / "golden").glob("*.ops"))
X = np.float32([[1, -2], [3, 4]])
STREAMS = {}

VISIT_EVERY_ITEM = """(count) => {
    const click = (element) => element.dispatchEvent(new MouseEvent("click", { bubbles: true }));
    const all = (selector) => [...document.querySelectorAll(selector)];
    const [texts, chosen] = [new Set(), []];
    const read = () => all("#details, nav, #legend").forEach((panel) => texts.add(panel.textContent));
    const search = document.getElementById("search");
    for (let index = 0; index < count; index++) {
        search.value = `#${index}`;
        search.dispatchEvent(new Event("input"));
        click(all("#results .row")[0]);
        chosen.push(document.querySelector("#details h2").firstChild.textContent);
        read();
    }
    for (const selector of [".box.input, .box.output", "#details .row", "#summary .row", "#colourings button"]) {
        for (const element of all(selector).slice(0, 10)) {
            click(element);
            read();
        }
    }
    return [chosen, [...texts, document.getElementById("scene").textContent].join(" ")];
}"""


def explore(page, graph):
    """Chooses each op, presses each kind of control, and holds what is drawn to the graph."""
    assert (page.locator(".box").count() > 0) == bool(graph.ops or graph.inputs or graph.outputs)
    for selector in (".box >> nth=0", ".heading >> nth=0"):
        if page.locator(selector).count():
            page.press(selector, "Enter")
    page.click("#fold")
    if page.is_enabled("#unfold"):
        page.click("#unfold")
    chosen, text = page.evaluate(VISIT_EVERY_ITEM, len(graph.ops))
    assert chosen == [op.name for op in graph.ops]
    assert re.findall(r"undefined|(?<!Is)NaN|null|\[object", text) == []  # IsNaN is the name of an ONNX node.
    for key in ("Escape", "+", "0", "ArrowDown", "Tab", "/", "a", "Enter"):
        page.keyboard.press(key)
    assert page.locator("#waiting:visible, #failure:visible").count() == 0


def stream(make):
    STREAMS[make.__name__] = make
    return make


def captured(name, function, *examples):
    STREAMS[name] = lambda: router.capture(function, *examples)


def loss(weight, x):
    with router.scope("layer"):
        return ops.softmax(x @ weight).max()


def long_chain(x):
    for _ in range(81):
        x = x + 1
    return [x] * 81


def in_odd_scopes(x):
    for name in ("/", "a//b", " ", "constructor", "deep/" * 40 + "er", "long" * 300, "名😀"):
        with router.scope(name):
            x = -x + 1
    return {"": x, "toString": x, 0: x}


captured("captured", loss, X, X)
captured("no_inputs", lambda: Client().ones(2) + 1)
captured("no_outputs", lambda x: (x + 1, None)[1], X)
captured("only_inputs", lambda *xs: None, *[X] * 5)
captured("only_a_constant", lambda: X)
captured("outputs_that_are_inputs_or_constants", lambda x: (x, X, x, -x, X), X)
captured("unused_inputs_and_dead_ops", lambda x, y: (x.exp(), x * x)[1], X, X)
captured("empty_and_0d_tensors", lambda x, y: (x + y, x.sum(), x.split([0, 0])), ir.Spec((0, 3)), ir.Spec(()))
captured("huge_tensors", lambda x: x @ x, ir.Spec((2**29, 2**29)))
captured("gradients", router.value_and_grad(loss), X, X)
captured("jit", lambda x, rate: router.jit(loss)(x, x) * rate, X, 0.5)
captured("runs_of_ops_and_outputs", long_chain, X)
captured("odd_names", in_odd_scopes, X)
STREAMS["nothing"] = lambda: ir.Graph([], {}, {})


@stream
def recording():
    with Client() as client, client.record("live.ops"):
        x = client.tensor(X, name="x")
        loss(x, x).item()
        client.run(router.capture(loss, X, X), x, x).item()
        x.numpy()
        with pytest.raises(runners.ExecutionError):
            ops.embedding(x, [5]).numpy()
    return ir.load("live.ops")


@stream
def recording_in_which_nothing_was_read():
    with Client() as client, client.record("live.ops"):
        _kept = client.ones(2).exp()
    return ir.load("live.ops")


@stream
def recording_under_way():
    with Client() as client, client.record("live.ops"):
        _kept = loss(client.tensor(X), client.tensor(X))
        client.flush()
        return ir.load("live.ops", recover=True)


@stream
def cut_off():
    data = ir.dumps(router.capture(lambda x: (x + X).exp() * (X + 1), X))
    graph = ir.loads(data[: data.rindex((X + 1).tobytes())], recover=True)
    assert [op.name for op in graph.ops] == ["add", "exp"]
    return graph


@stream
def without_origins():
    return ir.loads(ir.dumps(router.capture(loss, X, X), origins=False))


@stream
def unknown_ops():
    x, y, z = (ir.TensorIr(handle, (2,), ir.DType.F32) for handle in range(3))
    fields = [("xs", Role.INPUTS), ("absent", Role.INPUT), ("how", Role.OPTION), ("outs", Role.OUTPUTS)]
    op = unknown_class("mystery", fields)((x, x), None, (1, "a"), (y, z))
    return ir.loads(ir.dumps(ir.Graph([op], {"x": x}, {"z": z})))


@stream
def from_torch():
    import torch

    block = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.GELU())
    return router.from_torch(torch.nn.Sequential(block, torch.nn.LayerNorm(2)).eval(), torch.ones(2, 2))


@stream
def from_onnx():
    return router.from_onnx(router.to_onnx(router.capture(loss, X, X)))


@stream
def reproducer():
    return router.compare(router.capture(loss, X, X), runners=("numpy", Troubled())).reproducer


class Troubled(runners.NumpyRunner):
    """Gets max wrong, fails on matmul with a message that quotes its operands, and declines softmax."""

    def declines(self, op):
        return "it is not in the mood" if op.name == "softmax" else super().declines(op)


@Troubled.kernel(ir.MatmulOpIr)
def matmul(op, lhs, rhs):
    raise ValueError(f"cannot multiply {lhs.tolist()} by {rhs.tolist()}")


Troubled.kernel(ir.MaxOpIr)(lambda op, x: np.full(op.outputs[0].shape, 271828, x.dtype))


def with_every_overlay(graph):
    with Client("numpy", routes={"ma*": Troubled()}) as client:
        routing = client.explain(graph)
    comparison = router.compare(graph, runners=("numpy", Troubled()))
    return router.view(graph, routing=routing, profile=router.profile(graph, repeats=1), comparison=comparison)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


SAMPLE = ("recording", "cut_off", "no_inputs", "no_outputs", "gradients", "unknown_ops")


@pytest.mark.parametrize(
    "kind", [kind if kind in SAMPLE else pytest.param(kind, marks=pytest.mark.exhaustive) for kind in STREAMS]
)
def test_each_kind_of_stream(show, kind):
    graph = STREAMS[kind]()
    if kind in ("recording", "huge_tensors", "unknown_ops"):  # These cannot be run.
        explore(show(router.view(graph, routing=Client().explain(graph))), graph)
    else:
        explore(show(with_every_overlay(graph)), graph)


@pytest.mark.exhaustive
@pytest.mark.parametrize("path", GOLDEN, ids=lambda path: path.name)
def test_every_op_as_a_release_saved_it(show, path):
    graph = ir.load(path)
    explore(show(router.view(graph)), graph)


def test_the_page_holds_no_values_whatever_goes_wrong(show):
    weight, x = np.full((2, 2), 314159, np.float32), np.full((2, 2), 161803, np.float32)
    graph = router.capture(lambda x: (x @ weight, (x + weight).max()), x)
    graph = attrs.evolve(
        graph,
        defaults={"x": ir.Constant(graph.inputs["x"], x)},
        expected={"output.0": ir.Constant(graph.outputs["output.0"], np.full((2, 2), 141421, np.float32))},
    )
    comparison = router.compare(graph, runners=("numpy", Troubled()))
    assert "314159" in comparison.first.cause
    assert (comparison.findings[1].mismatch.expected, comparison.findings[1].mismatch.actual) == (475962, 271828)
    text = with_every_overlay(graph)
    assert re.findall("314159|161803|141421|475962|271828|cannot multiply", text) == []
    assert f"{Troubled().name} failed" in show(text).inner_text(".alarm")


@pytest.mark.parametrize(("damage", "reason"), [('"outline":[99,', "TypeError"), ('"outline":', "JSON")])
def test_a_script_error_on_opening_is_shown(show, network, damage, reason):
    page = show(router.view(network).replace('"outline":[', damage))
    assert reason in page.inner_text("#failure:visible")
    assert len(show.faults) == 1
    show.faults.clear()


def test_a_script_error_after_a_click_is_shown(show, network):
    page = show(router.view(network))
    page.evaluate("() => { dagre.layout = () => { throw new Error('<b>planted</b>'); }; }")
    page.click("#unfold")
    assert "<b>planted</b>" in page.inner_text("#failure:visible")
    assert "planted" in str(show.faults.pop())


def test_a_page_that_is_cut_off_says_so(show, network):
    text = router.view(network)
    assert "cut off" in show(text[: len(text) // 2]).inner_text("#waiting:visible")
