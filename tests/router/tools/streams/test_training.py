"""Two recordings of a training run."""

import functools

import pytest
import torch
from torch import nn

import router
from tests import programs

BERT = functools.partial(programs.train_bert, 3)
RESNET = functools.partial(programs.train_resnet18, 3, side=32, width=8)
WIDE = pytest.mark.exhaustive


class ScaledGradient(torch.autograd.Function):
    @staticmethod
    def forward(context, x, factor):
        context.factor = factor
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        return gradient if context.factor == 1 else gradient * context.factor, None


def plant(module: nn.Module, fault):
    """Makes a gradient 1% too large in the module's third call."""
    forward, calls = module.forward, []

    def faulty(x):
        calls.append(None)
        out = forward(x)
        if fault == "output hook" and len(calls) == 3:
            out.register_hook(lambda gradient: gradient * 1.01)
        return ScaledGradient.apply(out, 1.01 if len(calls) == 3 else 1) if fault == "function" else out

    module.forward = faulty
    if fault == "weight hook":
        module.weight.register_hook(lambda gradient: gradient * 1.01 if len(calls) == 3 else gradient)


@pytest.mark.parametrize(
    ("build", "path", "fault", "values"),
    [
        (BERT, "bert.encoder.layer.0.intermediate.dense", "function", "modules"),
        pytest.param(BERT, "bert.encoder.layer.1.output.LayerNorm", "weight hook", "read", marks=WIDE),
        pytest.param(BERT, "bert.encoder.layer.1.attention.self.query", "output hook", "all", marks=WIDE),
        pytest.param(RESNET, "layer3.0.conv1", "output hook", "modules", marks=WIDE),
    ],
)
def test_runs_that_part_in_the_third_backward_pass(record, build, path, fault, values):
    faulty = build()
    plant(faulty.model.get_submodule(path), fault)
    report = router.compare_streams(record(build(), values=values), record(faulty, values=values))
    assert [row.scope for row in report.rows if row.blamed] == [path.replace(".", "/")]
    assert [(op.origin.step, op.origin.backward) for op in (report.first.a, report.first.b)] == [(3, True)] * 2
    assert report.first.error_out == pytest.approx(0.01, rel=0.01)
    assert "in the backward pass of step 3" in report.verdict


@pytest.mark.parametrize(
    ("build", "change"),
    [
        *((programs.train_bert, change) for change in ("threads", "foreach", "autocast")),
        pytest.param(RESNET, "autocast", marks=WIDE),
    ],
)
def test_sound_runs_agree(record, build, change):
    first, threads = record(build()), torch.get_num_threads()
    torch.set_num_threads(threads + (change == "threads"))
    try:
        second = record(build(foreach=change == "foreach", autocast=change == "autocast"))
    finally:
        torch.set_num_threads(threads)
    report = router.compare_streams(first, second)
    assert report.ok, report


@pytest.mark.parametrize(
    ("setting", "other", "step", "detail"),
    [
        ("lr", 0.002, 1, "-0.001 against -0.002"),
        ("weight_decay", 0.02, 1, "0.01 against 0.02"),
        ("momentum", 0.8, 2, "0.9 against 0.8"),
        ("norm_momentum", 0.25, 1, "0.1 against 0.25"),
    ],
)
def test_a_changed_hyperparameter_is_named_at_its_first_use(record, setting, other, step, detail):
    def run(lr=0.001, weight_decay=0.01, momentum=0.9, norm_momentum=0.1):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(16, 32), nn.BatchNorm1d(32, momentum=norm_momentum), nn.Linear(32, 4))
        batches = [(torch.randn(8, 16), torch.randint(4, (8,))) for _ in range(3)]
        optimizer = torch.optim.SGD(model.parameters(), lr, momentum, weight_decay=weight_decay)
        return record(programs.Training(model, batches, programs.classification_loss, optimizer))

    first = router.compare_streams(run(), run(**{setting: other})).first
    assert (first.cause, first.a.origin.step, first.detail) == ("settings", step, f"rhs={detail}")


def test_accumulated_gradients_that_are_zero_but_for_noise(record):
    def run(dtype):
        program = programs.train_bert()
        model = program.model.to(dtype).eval()
        return record(lambda: [program.loss(model, batch).backward() for batch in program.batches])

    report = router.compare_streams(run(torch.float32), run(torch.bfloat16))
    assert report.ok, report


def test_another_seed_is_named(record):
    def run(seed):
        program = programs.train_bert(1)
        torch.manual_seed(seed)
        return record(program.step, program.batches[0])

    assert router.compare_streams(run(1), run(2)).verdict.startswith(
        "The random numbers differ, first in scope bert/embeddings/dropout"
    )


def test_a_longer_run_agrees_as_far_as_both_go(record):
    report = router.compare_streams(*(record(programs.train_llama(steps, 0.0), values="read") for steps in (1, 2)))
    assert report.ok, report
    assert "Not compared" in str(report)
