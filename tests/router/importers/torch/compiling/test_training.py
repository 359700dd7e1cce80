"""Forward and backward passes on the runner, against eager mode from the same weights and seed."""

import copy
import pickle

import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import ir
import router
from benchmarks.torch_resnet import ResNet18
from router.importers.torch.backend_state import BackendState
from tests.models import noise, untrained
from tests.router.importers.torch.compiling.tools import bytes_of, compiled, crossing, stored_bytes

STEPS = 20


def convnet():
    layers = nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU(True), nn.MaxPool2d(2), nn.Dropout(0.2)
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 4))


def bert():
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    return transformers.BertForSequenceClassification(transformers.BertConfig(vocab_size=50, **sizes))


def classify(side, dtype=torch.float32):
    return lambda model, _: functional.cross_entropy(
        model(torch.randn(8, 3, side, side, dtype=dtype)), torch.randint(4, (8,))
    )


def classify_text(model, step):
    mask = torch.arange(length := 8 + step % 5) < torch.randint(3, length, (4, 1))
    return model(torch.randint(50, (4, length)), mask.long(), labels=torch.randint(2, (4,))).loss


def losses(model, loss_of, optimizer_of, steps):
    optimizer, found = optimizer_of(model.train().parameters()), []
    with torch.random.fork_rng():
        torch.manual_seed(0)
        for step in range(steps):
            optimizer.zero_grad()
            (loss := loss_of(model, step)).backward()
            optimizer.step()
            found.append(loss.item())
    return found


def sgd(parameters):
    return torch.optim.SGD(parameters, 0.01, momentum=0.9)


def check_training(ours, loss_of, optimizer_of=sgd, *, steps=STEPS, tolerance=1e-5, **options):
    theirs = copy.deepcopy(ours)
    found = losses(compiled(ours, **options), loss_of, optimizer_of, steps)
    assert found == pytest.approx(losses(theirs, loss_of, optimizer_of, steps), abs=tolerance)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=tolerance)


@pytest.mark.parametrize("runner", ["numpy", "numba", "torch"])
def test_losses_weights_and_statistics_follow_eager_mode(runner):
    check_training(untrained(convnet), classify(8), runner=runner)


@pytest.mark.parametrize("options", [{"frozen": True}, {"dynamic": True}])
def test_so_they_do_with_an_option(options):
    check_training(untrained(convnet), classify(8), steps=3, **options)


@pytest.mark.exhaustive
def test_resnet18_follows_eager_mode():
    """In f64, since 20 steps turn any difference in f32's rounding, even PyTorch's own, into a percent of the loss."""
    check_training(untrained(ResNet18).double(), classify(64, torch.float64), tolerance=1e-8)


@pytest.mark.exhaustive
@pytest.mark.parametrize("runner", ["numpy", "numba"])
def test_bert_follows_eager_mode_with_dropout_and_any_length(runner):
    check_training(untrained(bert), classify_text, lambda weights: torch.optim.AdamW(weights, eps=1e-6), runner=runner)


@pytest.mark.parametrize("compiles_training", [True, False])
def test_frozen_sees_a_fused_optimisers_step_and_batch_norms_statistics(compiles_training):
    model, x = untrained(convnet), noise(2, 3, 8, 8)
    ours = compiled(model, frozen=True)
    for _ in range(3):
        losses(ours if compiles_training else model, classify(8), lambda one: torch.optim.Adam(one, fused=True), 1)
        with torch.no_grad():
            torch.testing.assert_close(ours.eval()(x), model(x))


def test_a_checkpoint_around_dropout():
    class Checkpointed(nn.Sequential):
        def forward(self, x):
            return checkpoint(self[0], x, use_reentrant=False)

    layers = [one for one in untrained(convnet) if not isinstance(one, nn.BatchNorm2d)]
    check_training(Checkpointed(nn.Sequential(*layers)), classify(8), steps=3)


@pytest.mark.exhaustive
@pytest.mark.parametrize("foreach", [False, True])
def test_clipping_and_an_optimiser_may_be_compiled_too(foreach):
    def trained(wrap):
        model = untrained(lambda: nn.Linear(4, 2))
        optimizer = torch.optim.AdamW(model.parameters(), 0.1, foreach=foreach)
        update = wrap(lambda: (nn.utils.clip_grad_norm_(model.parameters(), 0.1, foreach=foreach), optimizer.step()))
        for _ in range(3):
            optimizer.zero_grad()
            wrap(model)(noise(3, 4)).square().sum().backward()
            update()
        return model.state_dict()

    torch.testing.assert_close(trained(compiled), trained(lambda function: function))


def gradients(function, *inputs):
    inputs = [one.clone().requires_grad_() for one in inputs]
    return torch.autograd.grad(function(*inputs).square().sum(), inputs)


def across_a_break(x, y):
    z = torch.fft.rfft(x @ y)
    torch._dynamo.graph_break()
    return (z * z).abs()


def through_writes(x, y):
    z = x * 1
    z[0] += y[1]
    z[:, 1].mul_(y[0].detach())
    return z


@pytest.mark.parametrize(
    "function",
    [
        across_a_break,
        through_writes,
        lambda x, y: checkpoint(lambda x: (x @ y).tanh() @ y, x, use_reentrant=False).sin(),
        lambda x, y: functional.scaled_dot_product_attention(*(z[None, None] for z in (x, y, y)), is_causal=True),
        lambda x, y: checkpoint(functional.scaled_dot_product_attention, *[x[None, None] @ y] * 3, use_reentrant=False),
        lambda x, y: functional.layer_norm(x, (4,), y[0], y[1]),
        lambda x, y: torch.vmap(lambda row: (row @ y).add_(1).sin())(x),
    ],
    ids=["break", "writes", "checkpoint", "attention", "checkpointed attention", "norm", "vmap"],
)
def test_gradients_of_inputs(function):
    inputs = noise(2, 4, 4)
    torch.testing.assert_close(
        gradients(compiled(function), *inputs), gradients(function, *inputs), atol=1e-4, rtol=1e-5
    )


def with_hooks(pack, unpack):
    return torch.autograd.graph.saved_tensors_hooks(lambda saved: pack(saved.detach()), unpack)


def offloaded(model, x):
    for hooks in with_hooks(lambda saved: saved.numpy(), torch.from_numpy), with_hooks(pickle.dumps, pickle.loads):
        with hooks:
            model(x).sum().backward()


@pytest.mark.parametrize(
    "run",
    [
        lambda model, x: model(x).sum().backward(),
        lambda model, x: (model(x).sum() * model(-x).sum()).backward(),
        lambda model, x: [loss.backward(retain_graph=True) for loss in [model(x).sum()] * 2],
        offloaded,
    ],
    ids=["once", "two calls", "retained", "hooks"],
)
def test_a_model_in_eval_mode_has_gradients(run):
    ours, theirs, x = untrained(convnet), untrained(convnet), noise(2, 3, 8, 8)
    run(compiled(ours), x), run(theirs, x)
    torch.testing.assert_close([one.grad for one in ours.parameters()], [one.grad for one in theirs.parameters()])


def test_the_backward_pass_may_write_to_a_saved_input():
    class Counted(torch.autograd.Function):
        @staticmethod
        def forward(context, x, scale):
            context.save_for_backward(scale)
            return x * scale

        @staticmethod
        def backward(context, grad):
            (scale,) = context.saved_tensors
            result = grad * scale
            scale += grad
            return result, None

    x, scale = torch.ones(2, requires_grad=True), torch.full((2,), 3.0)
    compiled(lambda x, scale: Counted.apply(x, scale))(x, scale).sum().backward()
    assert (x.grad.tolist(), scale.tolist()) == ([3, 3], [4, 4])


def test_a_change_to_a_saved_input_is_autograds_error():
    x = torch.ones(2)
    loss = compiled(lambda x, y: (x * y).sum())(x, torch.ones(2, requires_grad=True))
    x += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_loss_has_gradients_at_any_batch_size():
    def loss(x, y):
        return functional.mse_loss(functional.group_norm(x, 2), y)

    for inputs in (noise(2, 3, 16), noise(2, 5, 16), noise(2, 6, 16)):
        torch.testing.assert_close(gradients(compiled(loss), *inputs), gradients(loss, *inputs))


def test_a_recording_has_both_passes_and_replays(tmp_path):
    compiled(untrained(convnet), record=tmp_path / "run.ops")(noise(2, 3, 8, 8)).sum().backward()
    graph = ir.load(tmp_path / "run.ops")
    convs = [(op.name, op.origin.scope, op.origin.backward) for op in graph.ops if op.name.startswith("conv")]
    assert convs == [("conv2d", "0", False), ("conv2d_weight_backward", "0", True)]
    reference = untrained(convnet)
    reference(noise(2, 3, 8, 8)).sum().backward()
    (found,) = [one for one in router.Client().run(graph).values() if one.shape == (8, 3, 3, 3)]
    torch.testing.assert_close(found.torch(), reference[0].weight.grad)


def test_only_the_batch_the_weights_and_their_gradients_cross(link):
    model = untrained(lambda: nn.Sequential(nn.Conv2d(3, 64, 3), nn.BatchNorm2d(64), nn.ReLU(), *convnet()[5:7]))
    step, x = compiled(model.train(), runner=link.address), noise(8, 3, 32, 32)
    optimizer = sgd(model.parameters())
    for shift in range(3):
        up, down = crossing(link, lambda: step(x + shift).sum().backward())  # noqa: B023
        optimizer.step()
    weights, overhead = bytes_of(model.state_dict().values()), 8192  # One activation has 1.8 MB.
    assert x.nbytes < up < x.nbytes + weights + overhead
    assert down < weights + overhead


def test_saved_activations_are_freed_with_or_without_a_backward_pass():
    model, held = compiled(untrained(convnet)), []
    for has_backward in (True, False, True, False):
        loss = model(noise(2, 3, 8, 8)).sum()
        client = BackendState.of({}).client
        during = stored_bytes(client)
        if has_backward:
            loss.backward()
        del loss
        held.append(stored_bytes(client))
        assert held[-1] < during
    assert len(set(held)) == 1
