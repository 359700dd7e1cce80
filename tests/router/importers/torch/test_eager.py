"""Eager calls, each held to what PyTorch computed for it."""

import itertools
import warnings

import numpy as np
import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional as F
from torch.utils._python_dispatch import TorchDispatchMode

import router
from ir.tree import Tree
from router.importers.rules import Refusal
from router.importers.torch import eager
from router.importers.torch.eager import lower_call
from tests import models, programs
from tests.models import noise
from tests.router.importers.torch import test_architectures as architectures
from tests.router.importers.torch.shadow import Shadow, results_of
from tests.router.importers.torch.test_rules import CASES

aten = torch.ops.aten

RANDOM = {"bernoulli_.float", "multinomial.default", "rand.default"}
EXHAUSTIVE = pytest.mark.exhaustive


@pytest.fixture
def shadow(client):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield Shadow(client)


def back_through(result):
    leaves = []
    Tree.of(result, leaves)
    outputs = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor) and leaf.requires_grad]
    outputs = [y for y in outputs if type(y.grad_fn).__name__ != "NotImplemented"]  # As for aminmax in PyTorch 2.11.
    if outputs:
        torch.autograd.backward(
            outputs, [torch.from_numpy(np.cos(np.arange(y.numel()))).view(y.shape) for y in outputs]
        )


def lowered(op, *args, **kwargs):
    return lower_call(op, args, kwargs, results_of(op, args, kwargs, op(*args, **kwargs)))


@pytest.mark.parametrize("options", [{}, {"foreach": True, "autocast": True}], ids=["plain", "foreach-autocast"])
@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        (
            "train_resnet18",
            {"width": 4},
            {"convolution_backward.default": {"conv2d_x_backward", "conv2d_weight_backward"}},
        ),
        ("train_bert", {}, {"addmm.default": {"linear"}, "native_layer_norm.default": {"layer_norm"}}),
        ("train_llama", {}, {"embedding_dense_backward.default": {"embedding_backward"}}),
        ("train_llama", {"dropout": 0}, {"_scaled_dot_product_flash_attention_for_cpu.default": {"attention"}}),
    ],
)
def test_every_op_of_a_training_step_is_ours_but_the_random_ones(name, settings, expected, options, shadow):
    program = programs.PROGRAMS[name](steps=1, **settings, **options)
    with shadow:
        program()
    assert shadow.refused.keys() <= RANDOM
    assert all(ours <= shadow.lowered[theirs] for theirs, ours in expected.items())


@pytest.mark.parametrize("is_inference", [False, True])
def test_every_op_of_sampling_is_ours_but_the_draw(is_inference, shadow):
    program = programs.sample_llama(2)
    with torch.inference_mode(is_inference), shadow:
        program()
    assert shadow.refused.keys() == {"multinomial.default"}


NOT_DIFFERENTIABLE = ("binary", "indices", "in_place", "norms")  # In PyTorch, as they are written.
REFUSED_BACKWARD = {
    "activations": "hardshrink_backward softshrink_backward",
    "reductions": "_cdist_backward",
    "rare_reductions": "_pdist_backward",
    "products": "_trilinear",
    "spectra": "eq sgn slice_backward where",
    "bags": "_embedding_bag_backward _embedding_bag_per_sample_weights_backward",
    "no_axes": "masked_scatter_backward",
}
REFUSED_IN_INFERENCE = {"padding_and_patches": "pad", "indices": "one_hot", "pools": "adaptive_max_pool1d"}


@pytest.mark.parametrize("is_inference", [False, pytest.param(True, marks=EXHAUSTIVE)])
@pytest.mark.parametrize("name", CASES)
def test_the_cases_of_the_importer_lower_eagerly_too(name, is_inference, shadow):
    function, inputs, _ = CASES[name]
    is_tracked = not is_inference and name not in NOT_DIFFERENTIABLE
    with torch.inference_mode(is_inference):
        inputs = [x.clone().requires_grad_(is_tracked and x.is_floating_point()) for x in inputs]
        with shadow:
            back_through(function(*inputs))
    allowed = (REFUSED_IN_INFERENCE if is_inference else REFUSED_BACKWARD).get(name, "").split()
    assert shadow.lowered
    assert {op.partition(".")[0] for op in shadow.refused} <= set(allowed)


def family(name, settings, inputs):
    return lambda: (transformers.AutoModel.from_config(transformers.AutoConfig.for_model(name, **settings)), [], inputs)


def layer(build, args, kwargs):
    return lambda: (build(), args, kwargs)


def network(build):
    module, inputs = build()
    return module, [], inputs


NETWORKS = {
    **{name: layer(*entry) for name, entry in architectures.LAYERS.items()},
    **{name: lambda build=build: network(build) for name, build in models.UNTRAINED.items()},
    **{name: family(name, *architectures.FAMILIES[name]) for name in ("t5", "deberta-v2", "swin", "dinov2")},
    "gpt2": family("gpt2", {"n_embd": 16, "n_layer": 1, "n_head": 2, "vocab_size": 20}, architectures.TEXT),
    "vit": family("vit", architectures.PATCHES, architectures.IMAGE),
    "lstm without biases": layer(lambda: nn.LSTM(8, 4, bias=False), [architectures.SEQUENCE], {}),
}
QUICK = ("lstm", "lstm without biases", "encoder", "stylizer", "unet")


@pytest.mark.parametrize("name", [pytest.param(name, marks=() if name in QUICK else EXHAUSTIVE) for name in NETWORKS])
def test_a_network_lowers_in_training_and_in_inference(name, shadow):
    module, args, kwargs = NETWORKS[name]()
    with shadow:
        back_through(module.train()(*args, **kwargs))
        if name != "encoder":  # With padding, its fast path would make nested tensors.
            with torch.inference_mode():
                module.eval()(*args, **kwargs)
    assert shadow.lowered
    assert shadow.refused.keys() <= RANDOM


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("SGD", {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1, "fused": True}),
        ("SGD", {"momentum": 0.5, "dampening": 0.2, "maximize": True, "fused": True}),
        ("SGD", {"fused": True}),
        ("SGD", {"momentum": 0.9, "foreach": True}),
        ("Adam", {"amsgrad": True, "weight_decay": 0.1, "maximize": True, "fused": True}),
        ("Adam", {"amsgrad": True, "foreach": True}),
        ("AdamW", {"fused": True, "lr": torch.tensor(0.1)}),
        ("RMSprop", {"momentum": 0.9, "centered": True}),
        ("Adafactor", {"foreach": True}),
    ],
)
def test_an_optimizer_lowers_with_loss_scaling_and_an_overflow(name, settings, shadow):
    module = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 2))
    optimizer = getattr(torch.optim, name)(module.parameters(), **{"lr": 0.1} | settings)
    scaler, x = torch.amp.GradScaler("cpu", growth_interval=2), noise(5, 3)
    with shadow:
        for factor in (1, 2, torch.inf, 1):
            optimizer.zero_grad()
            scaler.scale(module(x).square().sum() * factor).backward()
            scaler.step(optimizer)
            scaler.update()
    assert not shadow.refused
    assert "_amp_update_scale_.default" in shadow.lowered


def test_writes_in_place_and_to_out_compute_in_the_operands_dtype(client):
    x, y = torch.ones(1, dtype=torch.bfloat16), torch.tensor([-1 + 2.0**-12])
    (part,) = lowered(aten.add_.Tensor, x.clone(), y)
    assert client.run(part.graph, x, y).item() == 2.0**-12
    (part,) = lowered(aten.mul.out, *[torch.tensor([100], dtype=torch.int8)] * 2, out=torch.empty(1))
    assert client.run(part.graph, *[np.int8([100])] * 2).item() == 100 * 100 % 256


def test_factories_and_rare_arguments(shadow):
    x, words, volume = noise(3, 4), torch.tensor([1, 1, 0, 2]), noise(1, 2, 4, 5, 6).requires_grad_()
    with shadow:
        torch.eye(3, 4), torch.linspace(4.3, 1, 50, dtype=torch.int64), torch.arange(0.5, 3, 0.7), x.new_full((2,), 3)
        torch.isin(words, torch.arange(1, 99), invert=True), torch.max(x, 1, out=(torch.empty(3), words[:3].clone()))
        back_through(F.embedding(words, x.requires_grad_(), 0, scale_grad_by_freq=True))
        back_through((F.adaptive_max_pool3d(volume, 2), volume.unfold(-1, 2, 3), volume.unfold(-1, 3, 1)))
        back_through(torch.native_dropout(x, 0.25, True))
        back_through(torch.ops.aten._fused_rms_norm(x, [4], x[0], None))
    assert not shadow.refused


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int64])
def test_bitwise_ops_on_integers(dtype, shadow):
    limits = torch.iinfo(dtype)
    x = torch.cat([torch.randint(limits.min, limits.max, (14,)), torch.tensor([limits.min, limits.max])]).to(dtype)
    with shadow:
        for op, y in itertools.product(
            [torch.bitwise_and, torch.bitwise_or, torch.bitwise_xor], [x[:, None], x > 9, 77]
        ):
            op(x, y)
    assert len(shadow.lowered) >= 3
    assert not shadow.refused


@pytest.mark.parametrize(
    ("op", "args", "read"),
    [
        (aten.copy_.default, (noise(2, 3), noise(3).double()), (1,)),
        (aten.fill_.Scalar, (noise(2), 1), ()),
        (aten.zero_.default, (noise(2),), ()),
        (aten.zeros_like.default, (noise(2),), ()),
        (aten.new_ones.default, (noise(2), [3]), ()),
    ],
)
def test_an_operand_that_gives_only_its_shape_is_not_read(op, args, read):
    assert [part.operands for part in lowered(op, *args)] == [read]


def test_a_foreach_call_has_a_part_for_each_element():
    parts = lowered(aten._foreach_mul_.Tensor, [noise(2), noise(3), noise(2)], torch.tensor(2.0))
    assert [(part.operands, part.results) for part in parts] == [((0, 3), (0,)), ((1, 3), (1,)), ((2, 3), (2,))]
    assert parts[0].graph is parts[2].graph


@pytest.mark.parametrize("kernel", ["flash", "efficient", "cudnn"])
def test_cudas_attention_kernels(kernel, client):
    """They run on meta tensors, and the values to expect come from the CPU."""
    tensors = [x.requires_grad_() for x in noise(5, 1, 2, 8, 8).clone()]
    query, key, value, grad, bias = tensors
    inputs = [query, key, value] if kernel == "flash" else [query, key, value, bias]
    out = F.scaled_dot_product_attention(query, key, value, *inputs[3:], scale=0.5)
    expected = [out, *torch.autograd.grad(out, inputs[: 3 + (kernel == "efficient")], grad)]
    meta = {id(x): x.detach().to("meta").requires_grad_(x is not bias or kernel == "efficient") for x in tensors}
    values, found = {meta[id(x)].untyped_storage(): x.detach() for x in tensors}, []

    class Replay(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            results = op(*args, **kwargs)
            if "attention" in op.__name__:
                (part,), operands = lower_call(op, args, kwargs, results), eager.operands_of(args, kwargs)
                arrays = [values[operands[place].untyped_storage()] for place in part.operands]
                Tree.of(client.run(part.graph, *arrays), found)
            return results

    op, flags = getattr(aten, f"_scaled_dot_product_{kernel}_attention"), [True] * (kernel != "flash")
    with Replay():
        op(*(meta[id(x)] for x in inputs), *flags, scale=0.5)[0].backward(meta[id(grad)])
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours.numpy(), theirs.detach(), atol=1e-5)


def test_cudnns_batch_norm_leaves_its_reserve_out(client):
    args = noise(4, 3, 5), noise(3), noise(3), torch.zeros(3), torch.ones(3), True, 0.1, 1e-5
    updated = [x.clone() for x in args[3:5]]
    expected = [*aten.native_batch_norm(*args[:3], *updated, *args[5:]), torch.empty(9, dtype=torch.uint8), *updated]
    (part,) = lower_call(aten.cudnn_batch_norm.default, args, {}, expected)
    assert part.results == (0, 1, 2, 4, 5)
    for ours, place in zip(client.run(part.graph, *args[:5]).values(), part.results, strict=True):
        np.testing.assert_allclose(ours.numpy(), expected[place], atol=1e-5)


def test_numbers_that_are_equal_in_python_are_told_apart(client):
    for zero in (0.0, -0.0):
        (part,) = lowered(aten.div.Scalar, torch.ones(1), zero)
        assert client.run(part.graph, np.ones(1, np.float32)).item() == (torch.ones(1) / zero).item()


def test_the_cache_stays_bounded_and_keeps_what_is_in_use(monkeypatch):
    monkeypatch.setattr(eager, "_PARTS", eager._Cache())
    monkeypatch.setattr(eager, "_CACHED_OPS", 100)
    (first,) = lowered(aten.neg.default, x := noise(2))
    for step in range(50):
        lowered(aten.mul.Scalar, x, step)
        assert lowered(aten.neg.default, x)[0] is first
    assert len(eager._PARTS) < 20


@pytest.mark.parametrize(
    ("op", "args", "reason"),
    [
        (aten.linalg_qr.default, (noise(2, 2),), "unknown op"),
        (aten.dropout.default, (noise(2), 0.5, True), "unknown op"),
        (aten.as_strided_copy.default, (noise(2, 2).T, [2], [1]), "lies in memory"),
        (aten.index.Tensor, (noise(2), [noise(2) > 0]), "depends on the data"),
        (aten._to_copy.default, (torch.ones(2, dtype=torch.uint64),), "no dtype"),
        (aten.upsample_bilinear2d.default, (torch.ones(1, 1, 2, 2).byte(), [3, 3], False, 1.7, 1.7), "fixed point"),
    ],
)
def test_a_refusal_names_its_cause_and_draws_nothing(op, args, reason):
    results, state = results_of(op, args, {}, op(*args)), torch.get_rng_state()
    for _ in range(2):
        with pytest.raises(Refusal, match=reason):
            lower_call(op, args, {}, results)
    assert torch.equal(state, torch.get_rng_state())


def test_lowering_is_hidden_from_the_programs_modes_captures_and_warnings(shadow):
    x, result = noise(1, 7, 1), torch.empty(7, 1)

    def function(y):
        with warnings.catch_warnings(action="error"), shadow:  # PyTorch warns of the variance of one element.
            assert lower_call(aten.var.dim, (x, [0]), {}, [result])
        return -y

    assert [op.name for op in router.capture(function, x).ops] == ["neg"]
    assert not shadow.lowered
