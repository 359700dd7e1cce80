import functools

import attrs
import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import ir
import router
import runners
from ir.op import OP_CLASSES
from router import Client
from runners.table import KERNEL_FOR
from tests import programs


class Net(nn.Module):
    """The gradient of `conv.bias`, which comes before a norm, is nothing but rounding."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.second = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Conv2d(8, 8, 3)
        self.layer_norm, self.fc = nn.LayerNorm(200), nn.Linear(200, 10)

    def forward(self, x):
        x = functional.relu(self.second(functional.max_pool2d(functional.relu(self.norm(self.conv(x))), 2)))
        return self.fc(self.layer_norm(x.flatten(1)).softmax(-1) * 100)


def train(steps=2, autocast=False):
    torch.manual_seed(0)
    model, batches = Net(), [(torch.randn(8, 3, 16, 16), torch.randint(10, (8,))) for _ in range(steps)]
    optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
    return programs.Training(model, batches, programs.classification_loss, optimizer, autocast=autocast)


def record(folder, program, values="modules"):
    with router.record_torch(folder / "run.ops", values=values):
        program()
    return ir.load(folder / "run.ops")


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    @functools.cache
    def made(values="modules", autocast=False):
        return record(tmp_path_factory.mktemp("recording"), train(autocast=autocast), values)

    return made


def one_percent_off(name):
    right = KERNEL_FOR[runners.NumpyRunner, OP_CLASSES[name]].function

    def kernel(op, *operands):
        return right(op, *(x.astype("f4") if isinstance(x, np.ndarray) else x for x in operands)) * 1.01

    return kernel


def faulty(name):
    class Faulty(runners.NumpyRunner): ...

    Faulty.kernel(OP_CLASSES[name])(one_percent_off(name))
    return Faulty()


def first_called(graph, name):
    return next(index for index, op in enumerate(graph.ops) if op.name == name)


@pytest.mark.parametrize("runner", ["numpy", "torch"])
@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("values", ["read", "modules", "all"])
def test_a_sound_run_passes(recording, values, autocast, runner):
    assert router.check(recording(values, autocast), Client(runner)) == {}


@pytest.mark.exhaustive
@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("values", ["read", "modules", "all"])
@pytest.mark.parametrize(
    "build", [functools.partial(programs.train_resnet18, width=8), programs.train_bert, programs.train_llama]
)
def test_sound_models_pass(tmp_path, build, values, autocast):
    assert router.check(record(tmp_path, build(steps=4, autocast=autocast), values)) == {}


@pytest.mark.exhaustive
@pytest.mark.parametrize("autocast", [False, True])
def test_drift_over_a_long_run_is_not_blamed(tmp_path, autocast):
    assert router.check(record(tmp_path, train(60, autocast), "read")) == {}


def test_a_gradient_that_is_only_rounding_is_said_not_to_be_judged(recording):
    report = router.compare(recording(), runners=["numpy"])
    assert (report.ok, report.runners, set(report.unjudged)) == (True, ("PyTorch", "numpy"), {"gradient of conv.bias"})
    assert "2 cannot be judged" in str(report)
    assert "0.0001 (f32)" in report.description


@pytest.mark.parametrize(
    ("values", "autocast"),
    [
        ("modules", False),
        *(pytest.param(*case, marks=pytest.mark.exhaustive) for case in (("read", False), ("all", True))),
    ],
)
@pytest.mark.parametrize(
    "name", ["conv2d", "layer_norm", "softmax", "conv2d_x_backward", "conv2d_weight_backward", "sqrt"]
)
def test_a_fault_of_one_percent_is_named(recording, name, values, autocast):
    graph, runner = recording(values, autocast), faulty(name)
    report = router.compare(graph, runners=[runner])
    assert report.first.index == first_called(graph, name)
    assert {finding.op.name for finding in report.findings} == {name}
    part = ir.loads(ir.dumps(report.reproducer))
    assert router.check(part, Client(runner))
    assert not router.check(part)


def test_check_names_the_op_its_scope_and_its_step(recording):
    first = next(iter(router.check(recording(), Client(faulty("conv2d_x_backward")))))
    assert first.startswith(f"#{first_called(recording(), 'conv2d_x_backward')} conv2d_x_backward  second  test_rec")
    assert first.endswith("(backward, step 1)")


@pytest.mark.parametrize("name", ["conv2d", "softmax", "conv2d_x_backward"])
def test_a_fault_in_numpy_itself_is_named(recording, name):
    graph = recording()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runners.NumpyRunner, "_kernels", dict(runners.NumpyRunner._kernels))
        runners.NumpyRunner.kernel(OP_CLASSES[name])(one_percent_off(name))
        try:
            report = router.compare(graph, runners=["numpy"])
        finally:
            KERNEL_FOR.clear()
    assert report.first.index == first_called(graph, name)


def with_stored(graph, label, change):
    value = next(value for value in graph.stored.values() if value.label == label)
    return attrs.evolve(graph, stored={**graph.stored, value.ir.id: attrs.evolve(value, source=change(value.numpy()))})


def test_the_stored_values_are_the_truth(recording):
    report = router.compare(with_stored(recording(), "gradient of fc.weight", lambda x: x * 1.01), runners=["torch"])
    assert "gradient of fc.weight is not what PyTorch got" in report.first.cause
    assert router.check(report.reproducer)


def test_ties_may_fall_either_way_but_other_indices_may_not(tmp_path):
    graph = record(tmp_path, lambda: (torch.tensor([3.0, 1, 3, 2]) * 2).topk(2).values.tolist())
    assert not router.check(with_stored(graph, "indices", lambda indices: indices[::-1].copy()))
    assert router.check(with_stored(graph, "indices", lambda indices: np.array([0, 3])))


def test_what_follows_from_ties_among_zeros_is_not_blamed(tmp_path):
    torch.manual_seed(0)
    scores, boxes = torch.randn(200) - 2, torch.randn(200, 4)
    graph = record(tmp_path, lambda: boxes[scores.relu().topk(50).indices].tolist(), "read")
    assert not router.check(graph)


def test_a_kernel_that_raises_is_a_finding_of_compare_and_an_error_of_check(recording):
    class Broken(runners.NumpyRunner): ...

    @Broken.kernel(ir.SoftmaxOpIr)
    def softmax(op, x):
        raise ValueError("no luck")

    assert router.compare(recording(), runners=[Broken()]).first.failed == "Broken"
    with pytest.raises(runners.ExecutionError, match="no luck"):
        router.check(recording(), Client(Broken()))


@pytest.mark.parametrize("scope", ["conv", "norm", "fc"])
def test_a_part_of_a_recording_passes_and_shows_a_fault(recording, scope):
    part = ir.loads(ir.dumps(router.extract(recording(), scope=scope)))
    assert not router.check(part, Client("torch"))
    assert bool(router.check(part, Client(faulty("conv2d")))) == (scope == "conv")


def test_one_runner_needs_stored_values(dense):
    with pytest.raises(ir.InvalidOpError, match="or one for a recording"):
        router.compare(dense.graph, runners=["numpy"])


def test_a_fault_that_shows_only_in_a_replay_is_reproduced_from_a_recording(tmp_path):
    class Misfolding(runners.NumpyRunner):
        def prepare(self, graph, constants):
            wrong = [ir.SinOpIr(op.x, op.out) if isinstance(op, ir.CosOpIr) else op for op in graph.ops]
            return super().prepare(attrs.evolve(graph, ops=wrong), constants)

    graph = record(tmp_path, lambda: (torch.arange(3.0) * 2).cos().tolist())
    assert router.check(router.compare(graph, runners=["numpy", Misfolding()]).reproducer, Client(Misfolding()))
