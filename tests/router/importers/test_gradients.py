"""Gradients of imported ops against autograd: at random points, zeros, kinks, ties and large inputs.

Each call in a table has inputs of its own, so that one graph and one backward pass serve them all.
"""

import functools

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import ir
import router
from router import Client, ops
from tests.models import Function

SHAPE = (6, 8)
LABELS = torch.tensor([0, 7, 3, 3, 1, 2])
VALUES = {
    "random": None,
    "zeros": [0],
    "kinks and ties": [-6, -3, -2, -1, -0.5, 0, 0.5, 1, 2, 3, 6],
    "mostly zeros": [0, 0, 0, 0, 0, 0, 0, 0.5, 1],
    "large": [-1000, -100, -30, 30, 100, 1000],
}


def calls(*texts):
    """A function of `x` and `y` for each expression. Semicolons part them."""
    scope = {"torch": torch, "F": F, "labels": LABELS}
    return {text.strip(): eval(f"lambda x, y: {text.strip()}", scope) for text in ";".join(texts).split(";")}


def each(template, names):
    return ";".join(template.format(name) for name in names.split())


TORCH = {
    "activations": calls(
        each("F.{}(x)", "relu relu6 elu selu celu gelu silu mish hardswish hardsigmoid hardtanh softplus softsign"),
        each("F.{}(x)", "logsigmoid leaky_relu tanhshrink softshrink hardshrink glu rrelu sigmoid tanh"),
        "F.softplus(x, 2, 1); F.celu(x, 2); F.elu(x, 0.5); F.hardtanh(x, -0.5, 2); F.gelu(x, approximate='tanh')",
        "F.threshold(x, 1, 5); F.prelu(x, y[0]); x.softmax(1); x.log_softmax(0); F.relu6(x) + x.clamp(0, 6)",
    ),
    "arithmetic": calls(
        each("x.{}()", "abs sqrt rsqrt exp expm1 exp2 log log1p log2 erf erfc sinh cosh asinh atanh atan asin acos"),
        each("x.{}()", "sinc logit frac square reciprocal nan_to_num"),
        each("x.{}(y)", "maximum minimum atan2 hypot copysign logaddexp xlogy clamp_min clamp_max"),
        "x.abs().acosh(); x.logit(0.25); x.clamp(-1, 2); x.clamp(min=0); x.fmod(y.abs() + 1); x % (y.abs() + 1)",
        "x**2; x**0; x**1; x.abs() ** 0.5; x.abs() ** y.clamp(-2, 2); 2 ** x.clamp(max=9); x.lerp(y, 0.3)",
        "torch.special.xlog1py(x, y.abs() - 1); torch.special.entr(x.abs() + 0.5); torch.complex(x, y).abs()",
    ),
    "reductions": calls(
        each("x.norm({}, 1)", "0.5 1 2 3 -1 torch.inf -torch.inf"),
        each("x.{}(1)", "amax amin std var logsumexp cumsum"),
        "x.norm(); x.max(); x.max(0).values; x.min(1).values; x.max(1).values + x.amax(1); x.median()",
        "x.tanh().prod(1); x.tanh().cumprod(1); x.sort(stable=True).values; torch.std_mean(x, 0)[0]; x.nansum()",
        "F.normalize(x); F.cosine_similarity(x, y); torch.cdist(x, y); x.dist(y, 3); F.pairwise_distance(x, y)",
        "x.renorm(2, 0, 1.5); F.layer_norm(x, (8,), y[0], eps=0.1); F.rms_norm(x, (8,), y[0], 0.1)",
        "F.group_norm(x, 2, y[0], eps=0.1); F.instance_norm(x[None], eps=0.1); F.local_response_norm(x[None], 2)",
        "F.max_pool2d(x[None], 3, 1); F.adaptive_max_pool2d(x[None], (2, 3)); F.max_pool3d(x.view(1, 2, 3, 8), 2)",
        "F.grid_sample(x[None, None], y.view(1, 6, 4, 2), padding_mode='border', align_corners=True)",
        "x.index_fill(1, labels, y[0, 0]); x.scatter(1, labels[None], y[:1, :6]); x.index_copy(1, labels, y[:, :6])",
        "x.fmax(y); x.fmin(y); x.logcumsumexp(1); F.pdist(x); F.avg_pool2d(x[None], 3, 2, 1, divisor_override=2)",
        "F.embedding(labels, x.T.clone(), max_norm=1.5)",
        "F.lp_pool1d(x, 2, 2); F.max_unpool1d(*F.max_pool1d(x, 3, 1, return_indices=True), 3, 1)",
    ),
    "sorting and indexing": calls(
        each("x.{}(1).values", "cummax cummin median nanmedian"),
        each("x.scatter_reduce(1, labels.expand(6, 6), y[:, :6], '{}')", "prod amin amax"),
        each("x.scatter_reduce(1, labels.expand(6, 6), y[:, :6], '{}', include_self=False)", "prod amin amax mean"),
        each("F.grid_sample(x[None, None], y.view(1, 6, 4, 2), 'bilinear', '{}', False)", "zeros reflection"),
        each("F.grid_sample(x[None, None], y.view(1, 6, 4, 2).tanh() * 2, 'bicubic', '{}', True)", "border reflection"),
        "x.unfold(1, 3, 2); x.view(16, 3).cross(y.view(16, 3), 1); x.nanmedian()",
        "F.embedding_bag(labels % 6, x, torch.tensor([0, 0, 4]), mode='max')",
    ),
    "losses": calls(
        each("F.{}(x, y)", "l1_loss mse_loss smooth_l1_loss huber_loss"),
        each("F.{}(x, labels)", "cross_entropy nll_loss multi_margin_loss"),
        "F.binary_cross_entropy(x.clamp(0, 1), y.clamp(0, 1).detach()); F.binary_cross_entropy_with_logits(x, y)",
        "F.kl_div(x, y.abs(), reduction='sum'); F.soft_margin_loss(x.clamp(-50, 50), y.detach().sign())",
        "F.hinge_embedding_loss(x, y.sign())",
        "F.multi_margin_loss(x, labels, 2, 0.5, y[0].detach(), reduction='none'); F.triplet_margin_loss(x, y, -y)",
        "F.multilabel_margin_loss(x, (labels[:, None] - torch.arange(8)).clamp(min=-1))",
        "F.margin_ranking_loss(x, y, torch.ones(6, 8)); F.cosine_embedding_loss(x, y, labels % 2 * 2 - 1)",
        "F.cross_entropy(x, y.softmax(1), label_smoothing=0.1); F.poisson_nll_loss(x.clamp(max=9), y)",
    ),
}

ONNX = {
    "Relu(x)": "x.relu()",
    "LeakyRelu(x)": "F.leaky_relu(x)",
    "PRelu(x, y)": "F.prelu(x.view(1, -1), y.view(-1)).view(6, 8)",
    "Elu<alpha = 0.5>(x)": "F.elu(x, 0.5)",
    "Selu(x)": "F.selu(x)",
    "Celu<alpha = 2.0>(x)": "F.celu(x, 2)",
    "Softplus(x)": "F.softplus(x)",
    "Softsign(x)": "F.softsign(x)",
    "Mish(x)": "F.mish(x)",
    "Gelu(x)": "F.gelu(x)",
    "HardSwish(x)": "F.hardswish(x)",
    "HardSigmoid<alpha = 0.5>(x)": "F.hardsigmoid(3 * x)",
    "ThresholdedRelu(x)": "F.threshold(x, 1, 0)",
    "Shrink<bias = 0.5>(x)": "F.softshrink(x)",
    "Clip(x, low, high)": "x.clamp(-1, 2)",
    "Softmax(x)": "x.softmax(1)",
    "LogSoftmax(x)": "x.log_softmax(1)",
    **{f"{name}(x)": f"x.{name.lower()}()" for name in ("Abs", "Sqrt", "Log", "Erf", "Sign", "Sigmoid")},
    **{f"{name}(x)": f"x.{name.lower()}()" for name in ("Sinh", "Cosh", "Tanh", "Atanh")},
    "Max(x, y)": "x.maximum(y)",
    "Min(x, y)": "x.minimum(y)",
    "Mean(x, y, y)": "(x + y + y) / 3",
    "Mod<fmod = 1>(x, high)": "x.fmod(2)",
    "Pow(x, high)": "x**2",
    "ReduceL1(x, one)": "x.norm(1, 1, True)",
    "ReduceL2(x, one)": "x.norm(2, 1, True)",
    "ReduceMax(x, one)": "x.amax(1, True)",
    "ReduceMin(x, one)": "x.amin(1, True)",
    "ReduceSumSquare(x, one)": "x.square().sum(1, True)",
    "ReduceLogSumExp(x, one)": "x.logsumexp(1, True)",
    "LpNormalization(x)": "F.normalize(x) * x.any(1, True)",
    "LpNormalization<p = 1>(x)": "F.normalize(x, 1) * x.any(1, True)",
    "LayerNormalization<epsilon = 0.1>(x, y)": "F.layer_norm(x, (8,), eps=0.1) * y",
    'GridSample<padding_mode = "border", align_corners = 1>(image, grid)': (
        "F.grid_sample(x[None, None], y.view(1, 6, 4, 2), padding_mode='border', align_corners=True)"
    ),
    "GlobalMaxPool(image)": "F.adaptive_max_pool2d(x.view(1, 1, 6, 8), 1)",
    "MaxPool<kernel_shape = [3, 3]>(image)": "F.max_pool2d(x.view(1, 1, 6, 8), 3, 1)",
    "SoftmaxCrossEntropyLoss(x, labels)": "F.cross_entropy(x, labels)",
    "NegativeLogLikelihoodLoss(x, labels)": "F.nll_loss(x, labels)",
}


def saved(graph):
    return ir.loads(ir.dumps(graph))


def points(values, count, dtype):
    random = np.random.default_rng(0)
    shape = (count, *SHAPE)
    return (random.normal(size=shape) if VALUES[values] is None else random.choice(VALUES[values], shape)).astype(dtype)


def apply(functions, xs, ys):
    return [function(x, y) for function, x, y in zip(functions.values(), xs, ys, strict=True)]


def differences(functions, run, values, dtype):
    """The calls whose values or gradients are not PyTorch's, where those are not NaN."""
    xs, ys = np.split(points(values, 2 * len(functions), dtype), 2)
    leaves = [torch.tensor(one, requires_grad=True) for one in (xs, ys)]
    results = apply(functions, *leaves)
    weights = [np.linspace(0.5, 1.5, result.numel(), dtype=dtype).reshape(result.shape) for result in results]
    torch.autograd.backward(results, list(map(torch.tensor, weights)))

    def loss(xs, ys):
        outs = run(xs, ys)
        return sum(ops.sum(out * weight) for out, weight in zip(outs, weights, strict=True)), outs

    gradients, outs = router.grad(loss, (0, 1), has_aux=True)(xs, ys)
    pairs = {
        "value": ([out.numpy() for out in outs], [result.detach().numpy() for result in results]),
        "by x": (gradients[0].numpy(), leaves[0].grad.numpy()),
        "by y": (gradients[1].numpy(), leaves[1].grad.numpy()),
    }
    rtol, atol = (2e-4, 1e-5) if dtype == "f4" else (1e-7, 1e-8)
    return [
        f"{name}, {what}: {found[wrong][:3]} for {expected[wrong][:3]}"
        for what, pair in pairs.items()
        for name, found, expected in zip(functions, *pair, strict=True)
        if (wrong := ~np.isclose(found, expected, rtol, atol) & ~np.isnan(expected)).any()
    ]


@functools.cache
def imported(family, dtype):
    example = np.zeros((len(TORCH[family]), *SHAPE), dtype)
    return saved(router.from_torch(Function(functools.partial(apply, TORCH[family])), example, example))


@pytest.mark.parametrize("dtype", ["f4", pytest.param("f8", marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("family", TORCH)
def test_pytorchs_ops(family, dtype):
    run = functools.partial(Client().run, imported(family, dtype))
    assert {values: found for values in VALUES if (found := differences(TORCH[family], run, values, dtype))} == {}


def onnx_graph(node):
    text = f"""<ir_version: 9, opset_import: ["": 20]> main (float[6, 8] x, float[6, 8] y) => (float[] out)
        <float low = {{-1}}, float high = {{2}}, int64[1] one = {{1}}, int64[4] shape = {{1, 1, 6, 8}},
         int64[4] pairs = {{1, 6, 4, 2}}, int64[6] labels = {{{str(LABELS.tolist())[1:-1]}}}>
        {{ image = Reshape(x, shape)  grid = Reshape(y, pairs)  out = {node} }}"""
    return saved(router.from_onnx(onnx.parser.parse_model(text)))


@pytest.mark.parametrize("values", VALUES)
def test_onnxs_ops(values, client):
    graphs = list(map(onnx_graph, ONNX))

    def run(xs, ys):
        return [client.run(graph, xs[row], ys[row]) for row, graph in enumerate(graphs)]

    assert differences(calls(*ONNX.values()), run, values, "f4") == []


def test_activations_with_other_gradients_stay_one_op():
    graph = router.from_torch(Function(lambda x: F.relu6(x).max(0).values), torch.ones(2, 2))
    assert [op.name for op in graph.ops] == ["clamp", "max"]


def test_a_file_without_origins_keeps_its_gradients(client):
    def bare(function):
        data = ir.dumps(router.from_torch(nn.Sequential(Function(function)), x), origins=False)
        assert b"test_gradients" not in data
        return router.grad(lambda x: ops.sum(client.run(ir.loads(data), x)))

    def kinked(x):
        return F.relu6(x) + x.max(0).values

    x = torch.tensor([0.0, 3, 6, 6], requires_grad=True)
    assert bare(kinked)(x).tolist() == torch.autograd.grad(kinked(x).sum(), x)[0].tolist()
    with pytest.raises(ir.UnsupportedOpError, match="custom backward of Custom"):
        bare(lambda x: custom(torch.round)(x))(x)


def without_gradients(x, block=torch.no_grad):
    with block():
        factor = (x * 2).exp().relu_()
    return x * factor.clone()


def enabled_again(x):
    with torch.no_grad():
        first = x.sin()
        with torch.enable_grad():
            second = x.cos() * first
    return second


def views_and_casts(x):
    with torch.no_grad():
        row, same = x[0], x.contiguous().float()
    return row[:2].sum() * same, row


def filled_without_gradients(x):
    total = torch.zeros_like(x)
    with torch.no_grad():
        total += x
        total[0].mul_(x[1])
    return total * x


def written_without_gradients(x):
    first, second, third = x * 2, x * 3, x * 4
    with torch.no_grad():
        first.clamp_(0, 1)
        second[0] = 7
    third.data.copy_(third.data.round())
    return first * x, second * x, third * x


def written_with_gradients(x):
    with torch.no_grad():
        total = x * 2
    row = total[0]
    row += x[1]
    return total * x


def of_data(x):
    return x * x.data, x.detach()[0] * x, torch.cat([x.clone().detach_(), x]) ** 2


BLOCKS = [
    without_gradients,
    functools.partial(without_gradients, block=torch.inference_mode),
    functools.partial(without_gradients, block=lambda: torch.set_grad_enabled(False)),
    lambda x: torch.no_grad()(torch.tanh)(x) * x,
    lambda x: checkpoint(torch.tanh, x, use_reentrant=True) * checkpoint(torch.sin, x, use_reentrant=False),
    enabled_again,
    views_and_casts,
    filled_without_gradients,
    written_without_gradients,
    written_with_gradients,
    of_data,
]


@pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")
def test_blocks_without_gradients(client):
    def total(function, x, y):
        results = function(x)
        return sum(one.sum() for one in (results if isinstance(results, tuple) else [results]))

    functions = {f"block {number}": functools.partial(total, block) for number, block in enumerate(BLOCKS)}
    functions["y"] = lambda x, y: y.sum()
    example = np.zeros((len(functions), *SHAPE), "f4")
    graph = saved(router.from_torch(Function(functools.partial(apply, functions)), example, example))
    assert differences(functions, functools.partial(client.run, graph), "random", "f4") == []


def test_a_block_without_gradients_costs_one_op_and_leaves_the_module_as_it_was():
    class Frozen(nn.Sequential):
        @torch.no_grad()
        def forward(self, x):
            return super().forward(x)

    model = Frozen(nn.Linear(2, 2), nn.ReLU(inplace=True), nn.Tanh())
    found = [(op.name, op.origin.scope) for op in router.from_torch(model, torch.ones(2)).ops]
    assert found == [("transpose", "0"), ("linear", "0"), ("relu", "1"), ("tanh", "2"), ("stop_gradient", "")]
    assert all(parameter.requires_grad for parameter in model.parameters())


def custom(function):
    class Custom(torch.autograd.Function):
        forward = staticmethod(lambda context, x: function(x))
        backward = staticmethod(lambda context, grad: -grad)

    return Custom.apply


@pytest.mark.parametrize(
    "forward", [torch.round, lambda x: (x.detach() > 1).float(), lambda x: x.view_as(x), lambda x: x]
)
def test_a_custom_backward_is_never_taken_for_another(forward, client):
    function, x, w = custom(forward), np.float32([0.4, 1.7]), np.float32([2, 3])

    class Model(nn.Module):
        def forward(self, x, w):
            return function(x * 1).view(1, 2)[0] * w

    graph = saved(router.from_torch(Model(), x, w))
    inner = forward(torch.tensor(x)).numpy()

    def loss(x, w):
        return ops.sum(client.run(graph, x, w))

    np.testing.assert_array_equal(client.run(graph, x, w).numpy(), inner * w)
    np.testing.assert_array_equal(router.grad(loss, 1)(x, w).numpy(), inner)
    with pytest.raises(ir.UnsupportedOpError, match=r"custom backward of Custom \(at test_gradients.py:\d+\)"):
        router.grad(loss)(x, w)
