"""Layers that are spelled out become one op, and near misses stay as they are. PyTorch runs the same formulas."""

import math
import warnings

import numpy as np
import onnx
import pytest
import torch
from numpy.testing import assert_allclose

import ir
import router
import runners
from ir.passes.pipeline import NoRunner, simplified
from router import Client, ops
from router.graph_cache import without_constants
from runners.numba.templates import TemplateCompiler

RANDOM = np.random.default_rng(0)
GAMMA, BETA = RANDOM.standard_normal((2, 4), np.float32)
LOWEST, SLOPE = float(np.finfo(np.float32).min), math.sqrt(2 / math.pi)
LAYERS = {"layer_norm", "rms_norm", "gelu", "silu", "log_softmax", "attention"}


def constant(like, value, dtype=np.float32):
    return (torch.tensor if isinstance(like, torch.Tensor) else like.client.tensor)(np.array(value, dtype))


def layers_in(graph):
    return [op.name for op in graph.ops if op.name in LAYERS]


def restored(function, *specs, needs_gradients=False):
    graph = router.capture(lambda *inputs: function(ops, *inputs), *specs)
    graph = simplified(graph, "restore_layers", target=NoRunner(needs_gradients=needs_gradients))
    ir.verify(graph)
    return graph


def assert_agrees(found, function, *arrays):
    """NaNs must be in the same places."""
    expected = function(torch, *map(torch.tensor, arrays))
    for ours, theirs in zip(*[one if isinstance(one, tuple) else [one] for one in (found, expected)], strict=True):
        assert_allclose(ours.numpy(), theirs.numpy(), rtol=1e-5, atol=1e-5, strict=True)


def centred(m, x, axis=-1):
    return x - m.mean(x, axis, keepdim=True)


def variance(m, x, axis=-1, power=2):
    return m.mean(centred(m, x, axis) ** power, axis, keepdim=True) + 1e-5


def standard(m, x):
    y = centred(m, x)
    return y * m.rsqrt(1e-5 + m.mean(y * y, -1, keepdim=True))


def mean_square(m, x, keepdim=True):
    return m.mean(x**2, -1, keepdim=keepdim) + 1e-5


def shared_erf(m, x):
    step = m.erf(x / math.sqrt(2))
    return x * (step + 1) * 0.5, step


def log_softmax(m, x, axis):
    y = x - (ops.max if m is ops else torch.amax)(x, 1, keepdim=True)
    return y - m.log(m.sum(m.exp(y), axis, keepdim=True))


FORMULAS = {
    "layer_norm: exported": lambda m, x: (
        centred(m, x) / m.sqrt(variance(m, x)) * constant(x, GAMMA) + constant(x, BETA)
    ),
    "layer_norm: no affine": standard,
    "layer_norm: no bias": lambda m, x: constant(x, [[GAMMA]]) * standard(m, x),
    "layer_norm: weight first": lambda m, x: (
        constant(x, BETA) + constant(x, GAMMA) * centred(m, x) / variance(m, x) ** 0.5
    ),
    "layer_norm: var": lambda m, x: centred(m, x) / m.sqrt(m.var(x, -1, keepdim=True, correction=0) + 1e-5),
    "layer_norm: a weight for each row": lambda m, x: standard(m, x) * constant(x, GAMMA[:, None]),
    "layer_norm: a weight with more axes": lambda m, x: standard(m, x) * constant(x, [[[GAMMA]]]),
    "none: unbiased": lambda m, x: centred(m, x) / m.sqrt(m.var(x, -1, keepdim=True, correction=1) + 1e-5),
    "none: another axis": lambda m, x: centred(m, x, 1) / m.sqrt(variance(m, x, 1)),
    "none: another power": lambda m, x: centred(m, x) / m.sqrt(variance(m, x, power=4)),
    "none: another's variance": lambda m, x: centred(m, x) / m.sqrt(variance(m, x * 2)),
    "none: epsilon outside": lambda m, x: x / (m.sqrt(m.mean(x**2, -1, keepdim=True)) + 0.1),
    "rms_norm: centred along another axis": lambda m, x: (y := centred(m, x, 1)) / m.sqrt(mean_square(m, y)),
    "rms_norm: rsqrt": lambda m, x: x * m.rsqrt(mean_square(m, x)),
    "rms_norm: exported": lambda m, x: x * (1 / m.sqrt(mean_square(m, x))),
    "rms_norm: reciprocal": lambda m, x: m.reciprocal(m.sqrt(mean_square(m, x))) * x,
    "none: no keepdim": lambda m, x: (y := x[0]) * m.rsqrt(mean_square(m, y, keepdim=False)),
    "gelu: exported": lambda m, x: x * (m.erf(x / 1.4142135381698608) + 1) * 0.5,
    "gelu: constants": lambda m, x: x * (constant(x, 0.5) * (m.erf(x / constant(x, [2**0.5])) + constant(x, 1))),
    "gelu: halves": lambda m, x: (0.5 + 0.5 * m.erf(x * 0.5**0.5)) * x,
    "gelu: GPT-2": lambda m, x: 0.5 * x * (1 + m.tanh(SLOPE * (x + 0.044715 * x**3))),
    "gelu: products": lambda m, x: x / 2 * (1 + m.tanh(SLOPE * (x + 0.044715 * x * x * x))),
    "gelu: BLOOM": lambda m, x: x * 0.5 * (1 + m.tanh(0.79788456 * x * (1 + 0.044715 * x * x))),
    "none: a near divisor": lambda m, x: x * (m.erf(x / 1.41421) + 1) * 0.5,
    "none: a near cubic": lambda m, x: 0.5 * x * (1 + m.tanh(SLOPE * (x + 0.0447 * x**3))),
    "none: a divisor for each": lambda m, x: x * (m.erf(x / constant(x, [2**0.5, 1, 1, 1])) + 1) * 0.5,
    "none: a constant that adds an axis": lambda m, x: x * (m.erf(x / 2**0.5) + 1) * constant(x, [[[[0.5]]]]),
    "none: another factor": lambda m, x: (x + 1) * (m.erf(x / 2**0.5) + 1) * 0.5,
    "none: a step that is an output": shared_erf,
    "none: a step that is read": lambda m, x: sum(shared_erf(m, x)),
    "silu: exported": lambda m, x: m.sigmoid(x) * x,
    "none: quick GELU": lambda m, x: x * m.sigmoid(1.702 * x),
    "log_softmax: exported": lambda m, x: log_softmax(m, x, 1),
    "none: two axes": lambda m, x: log_softmax(m, x, 2),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_a_formula(name):
    graph = restored(FORMULAS[name], ir.Spec(("batch", 4, 4)))
    assert layers_in(graph) == [layer for layer in LAYERS if name.startswith(f"{layer}:")]
    x = RANDOM.standard_normal((3, 4, 4), np.float32) * 3
    x[2, 0, 0] = np.nan
    assert_agrees(Client("numpy").run(graph, x), FORMULAS[name], x)


@pytest.mark.parametrize(
    ("dtype", "divisor", "is_one_op"),
    [("f64", 2**0.5, True), ("f64", 1.4142135381698608, False), ("f16", 2**0.5, False), ("bf16", 2**0.5, False)],
)
def test_numbers_are_compared_in_the_dtype_and_half_precision_stays(dtype, divisor, is_one_op):
    graph = restored(lambda m, x: x * (m.erf(x / divisor) + 1) * 0.5, ir.Spec(4, dtype))
    assert layers_in(graph) == ["gelu"] * is_one_op


def scores(q, k):
    return q @ k.permute(0, 1, 3, 2) * 0.5


def bias(m, hidden, fill):
    return m.where(hidden, fill, 0.0)


def guarded(m, weights):
    return m.where(m.isnan(weights), 0.0, weights)


def stacked(m, q, k, v, hidden):
    """The batch and the heads are one axis, except where the mask is added."""
    batch, heads, queries, _ = q.shape
    q, k, v = (x.reshape((batch * heads, *x.shape[2:])) for x in (q, k, v))
    found = (q @ m.transpose(k, 1, 2) / 2).reshape((batch, heads, queries, -1)) + bias(m, hidden, -math.inf)
    return m.softmax(found.reshape((batch * heads, queries, -1)), -1) @ v


def windowed(m, q, k, v, hidden):
    """As Swin adds a mask for each window."""
    found = scores(q, k)
    windows = found.reshape((-1, 2, 1, *found.shape[2:])) + constant(q, POSITIONS[:, None])
    return m.softmax(windows.reshape(found.shape), -1) @ v


def weighted(weights):
    return lambda m, q, k, v, hidden: weights(m, q, k, hidden) @ v


def scored(function):
    return weighted(lambda m, q, k, hidden: m.softmax(function(m, scores(q, k), hidden), -1))


POSITIONS, LATER = RANDOM.standard_normal((2, 5, 6), np.float32), ~np.tri(5, 6, 1, bool)
ATTENTIONS = {
    "no mask": scored(lambda m, s, hidden: s),
    "bias of the lowest": scored(lambda m, s, hidden: bias(m, hidden, LOWEST) + s),
    "bias of -inf": scored(lambda m, s, hidden: s + bias(m, hidden, -math.inf)),
    "bias that overflows": scored(lambda m, s, hidden: s + bias(m, hidden, 2.0) * LOWEST),
    "constant bias": scored(lambda m, s, hidden: s + constant(s, POSITIONS)),
    "constant bias that hides a row": scored(lambda m, s, hidden: s + constant(s, [[0]] * 4 + [[-np.inf]])),
    "two biases": scored(lambda m, s, hidden: s + constant(s, POSITIONS) + bias(m, hidden, LOWEST)),
    "two that overflow": scored(lambda m, s, hidden: s + bias(m, hidden, LOWEST) + bias(m, hidden, LOWEST)),
    "filled with -inf": scored(lambda m, s, hidden: m.where(hidden, -math.inf, s)),
    "filled with the lowest": scored(lambda m, s, hidden: m.where(~hidden, s, LOWEST)),
    "filled after a bias": scored(
        lambda m, s, hidden: m.where(constant(s, LATER, bool), LOWEST, s + bias(m, hidden, LOWEST))
    ),
    "causal": scored(lambda m, s, hidden: m.where(constant(s, LATER, bool), -math.inf, s)),
    "constant mask that hides a row": scored(lambda m, s, hidden: m.where(constant(s, LATER, bool), s, LOWEST)),
    "guarded": weighted(
        lambda m, q, k, hidden: guarded(
            m, m.softmax((q * 0.7) @ (k.permute(0, 1, 3, 2) * 0.7) + bias(m, hidden, -math.inf), -1)
        )
    ),
    "stacked": stacked,
    "windowed": windowed,
    "matrices": lambda m, q, k, v, hidden: m.softmax(q[0, 0] @ k[0, 0].T, -1) @ v[0, 0],
    "bias with more axes": lambda m, q, k, v, hidden: (
        m.softmax(q[0] @ k[0].permute(0, 2, 1) + constant(q, [POSITIONS]), -1) @ v[:1]
    ),
}
NEAR_ATTENTIONS = {
    "another axis": weighted(lambda m, q, k, hidden: m.softmax(scores(q, k), 2)),
    "one key head": weighted(lambda m, q, k, hidden: m.softmax(scores(q, k[:, :1]), -1)),
    "bias that adds rows": weighted(lambda m, q, k, hidden: m.softmax(scores(q[:, :, :1], k) + q[..., :1], -1)),
    "small fill": scored(lambda m, s, hidden: m.where(hidden, -3.0, s)),
    "scale after the bias": scored(lambda m, s, hidden: (s + bias(m, hidden, -1.0)) * 0.5),
    "bias after the fill": scored(lambda m, s, hidden: m.where(hidden, LOWEST, s) + constant(s, POSITIONS)),
    "scrambled scores": scored(lambda m, s, hidden: s.reshape((-1, 2, 6, 5)).permute(0, 1, 3, 2)),
    "guard of ones": weighted(lambda m, q, k, hidden: m.where(m.isnan(w := m.softmax(scores(q, k), -1)), 1.0, w)),
    "weights that are an output": lambda m, q, k, v, hidden: ((w := m.softmax(scores(q, k), -1)) @ v, w),
}
SPECS = [
    *(ir.Spec(("batch", 2, length, 4)) for length in (5, 6, 6)),
    ir.Spec(("batch", 1, 5, 6), "bool"),
]


def attention_inputs():
    q, k, v = (RANDOM.standard_normal((3, 2, length, 4), np.float32) for length in (5, 6, 6))
    hidden = RANDOM.random((3, 1, 5, 6)) < 0.4
    hidden[0, 0, 1], hidden[1:, 0, :, 0], hidden[2, 0, :, 5] = True, False, True
    q[1, 0, 2, 0] = np.nan
    return q, k, v, hidden


@pytest.mark.parametrize("runner", ["numpy", "torch", "onnxruntime"])
@pytest.mark.parametrize("name", ATTENTIONS | NEAR_ATTENTIONS)
def test_an_attention(name, runner):
    function, inputs = (ATTENTIONS | NEAR_ATTENTIONS)[name], attention_inputs()
    graph = restored(function, *SPECS)
    assert layers_in(graph) == ["attention"] * (name in ATTENTIONS)
    assert_agrees(Client(runner).run(graph, *inputs), function, *inputs)


@pytest.mark.parametrize("name", ["bias of -inf", "filled with -inf", "filled with the lowest", "guarded"])
def test_a_nan_in_a_hidden_key_has_the_effect_that_it_had(name):
    q, k, v, hidden = attention_inputs()
    k[2, :, 5] = np.nan
    found = Client("numpy").run(restored(ATTENTIONS[name], *SPECS), q, k, v, hidden)
    assert_agrees(found, ATTENTIONS[name], q, k, v, hidden)


@pytest.mark.parametrize("name", [name for name in ATTENTIONS if name != "guarded"])
def test_an_attention_keeps_its_gradients_where_they_may_be_needed(name):
    *arrays, hidden = map(np.nan_to_num, attention_inputs())
    graph, client = restored(ATTENTIONS[name], *SPECS, needs_gradients=True), Client("numpy")
    assert layers_in(graph) == ["attention"] * (not name.startswith(("filled", "constant mask")))
    found = router.grad(lambda qkv: client.run(graph, *qkv, hidden)[..., 0].sum())(tuple(map(client.tensor, arrays)))
    gradient = torch.func.grad(lambda qkv: ATTENTIONS[name](torch, *qkv, torch.tensor(hidden))[..., 0].sum())
    assert_agrees(found, lambda m, *qkv: gradient(qkv), *arrays)


def test_layers_share_what_they_make_of_a_mask():
    def model(m, x, added):
        for _ in range(3):
            x = m.softmax(scores(x, x) + added, -1) @ x
        return x

    graph = restored(model, ir.Spec((1, 2, 5, 4)), ir.Spec((5,)))
    assert [op.name for op in graph.ops] == ["equal", "all", "where", *["attention"] * 3]


def prepared(runner, graph):
    constants = {one.ir.id: one.numpy() for one in graph.constants.values()}
    return runner.optimize_graph(without_constants(graph), constants)


class Restoring(runners.NumpyRunner):
    graph_passes = (*runners.NumpyRunner.graph_passes, "restore_layers")


def test_a_causal_mask_becomes_the_option():
    graph = router.capture(lambda *inputs: ATTENTIONS["causal"](ops, *inputs), *attention_inputs())
    (op,) = prepared(Restoring(), graph).ops
    assert (op.options.is_causal, op.mask, op.attn_bias) == (True, None, None)


@pytest.mark.parametrize("kind", [ir.SigmoidOpIr, ir.SiluOpIr])
def test_a_users_kernel_gets_the_ops_that_were_recorded(kind):
    class Own(Restoring):
        pass

    Own.kernel(kind)(lambda op, x: np.full_like(x, 7))
    x = RANDOM.standard_normal(4, np.float32)
    found = Client(Own()).run(router.capture(lambda x: x * ops.sigmoid(x), x), x)
    assert_allclose(found, x * 7 if kind is ir.SigmoidOpIr else x / (1 + np.exp(-x)), rtol=1e-6)


def test_a_constant_that_is_state_is_not_taken_for_its_first_value():
    def step(x, half):
        return x * (ops.erf(x / 2**0.5) + 1) * half, half * 2

    graph = router.capture(step, ir.Spec(4), ir.Spec(()))
    (x, half), (y, next_half) = graph.inputs.values(), graph.outputs.values()
    constants = {"half": ir.Constant(half, np.array(0.5, np.float32))}
    stateful = ir.Graph(graph.ops, {"x": x}, {"y": y}, constants, state={"half": next_half})
    assert layers_in(simplified(stateful, "restore_layers")) == []
    assert layers_in(simplified(ir.Graph(graph.ops, {"x": x}, {"y": y}, constants), "restore_layers")) == ["gelu"]


@pytest.mark.parametrize("name", ["filled with -inf", "guarded"])
def test_numba_restores_a_saved_graph_with_named_sizes(name, monkeypatch):
    def model(m, q, k, v, hidden):
        return FORMULAS["gelu: GPT-2"](m, standard(m, ATTENTIONS[name](m, q, k, v, hidden)))

    planned, plan = [], TemplateCompiler.plan
    monkeypatch.setattr(TemplateCompiler, "plan", lambda *given: planned.append(given[1]) or plan(*given))
    graph = ir.loads(ir.dumps(router.capture(lambda *inputs: model(ops, *inputs), *SPECS)))
    inputs = [np.tile(one, (16, 1, 1, 1)) for one in attention_inputs()]
    assert_agrees(Client("numba").run(graph, *inputs), model, *inputs)
    names = {step.name for op in planned[0].ops for step in getattr(op, "ops", [op])}
    assert names & LAYERS == {"attention", "layer_norm", "gelu"}


def test_an_import_keeps_the_initializers_inside_a_layer():
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 17]> net (float[3, 3] x) => (float[3, 3] y)
        <float scale = {0.5}, float[3] bias = {0, 0, 0}> {
        a = MatMul(x, x)  b = Mul(a, scale)  c = Add(b, bias)  d = Softmax(c)  y = MatMul(d, x)
    }""")
    graph, x = router.from_onnx(model), RANDOM.standard_normal((3, 3), np.float32)
    assert list(graph.constants) == ["scale", "bias"]
    learned = {"scale": np.array(0.25, np.float32), "bias": np.float32([1, 2, 3])}
    constants = {name: ir.Constant(one.ir, learned[name]) for name, one in graph.constants.items()}
    found = Client("numpy").run(ir.Graph(graph.ops, graph.inputs, graph.outputs, constants), x)
    assert_agrees(found, lambda m, x, scale, bias: m.softmax(x @ x * scale + bias, -1) @ x, x, *learned.values())


class Block(torch.nn.Module):
    def forward(self, q, k, v, hidden):
        mixed = torch.nn.functional.scaled_dot_product_attention(q, k, v, ~hidden)
        return torch.nn.functional.gelu(torch.nn.functional.layer_norm(mixed, [4]))


@pytest.mark.parametrize(("dynamo", "opset"), [(False, 14), pytest.param(True, 18, marks=pytest.mark.exhaustive)])
def test_the_layers_of_a_pytorch_export(client, tmp_path, dynamo, opset):
    if dynamo:
        pytest.importorskip("onnxscript")
    q, k, v, hidden = attention_inputs()
    hidden[..., 0] = False  # Exporters differ from PyTorch on a row that is all hidden, and on NaNs.
    inputs, path = [np.nan_to_num(q), k, v, hidden], tmp_path / "block.onnx"
    with warnings.catch_warnings(action="ignore"):
        examples = tuple(map(torch.tensor, inputs))
        torch.onnx.export(Block().eval(), examples, path, dynamo=dynamo, opset_version=opset, verbose=False)
    graph = router.from_onnx(path)
    final = prepared(Restoring(), graph) if dynamo else graph  # Dynamo's numbers are initializers.
    assert layers_in(final) == ["attention", "layer_norm", "gelu"]
    assert_agrees(client.run(graph, *inputs), lambda m, *given: Block()(*given), *inputs)
