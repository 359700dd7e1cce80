"""Faults planted in ResNet-18 and BERT: small ones with seeded weights, and the real ones."""

import copy

import attrs
import pytest
import torch
from torch import nn

import router
from tests import models, programs


class Encoder(nn.Module):
    def __init__(self, bert):
        super().__init__()
        self.bert = bert

    def forward(self, ids, mask, types):
        return self.bert(input_ids=ids, attention_mask=mask, token_type_ids=types).last_hidden_state


class Cancelling(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return (self.inner(x) + 4000) - 4000


def small_resnet():
    return models.untrained(lambda: programs.ResNet18(8, 10)), (models.noise(2, 3, 32, 32),)


def real_resnet():
    from examples.resnet18 import SAMPLE_PHOTO, load_photo, load_weights

    module = programs.ResNet18().eval()
    module.load_state_dict({name: torch.from_numpy(array) for name, array in load_weights().items()})
    return module, (torch.from_numpy(load_photo(SAMPLE_PHOTO))[..., ::2, ::2].contiguous(),)


def small_bert():
    program = programs.train_bert(1)
    ids, mask, _ = program.batches[0].values()
    return Encoder(program.model.bert).eval(), (ids, mask, ids % 2)


def real_bert():
    module, tokens = models.minilm()
    return Encoder(module).eval(), (tokens["input_ids"], tokens["attention_mask"], tokens["token_type_ids"])


def with_epsilon(epsilon):
    def change(norm):
        norm.eps = epsilon
        return norm

    return change


def with_one_element_changed(layer):
    layer.weight.data.view(-1)[7] += 0.05
    return layer


def with_weight_scaled(layer):
    layer.weight.data *= 1.01
    return layer


LAYER = "bert.encoder.layer"
RESNET = {
    "layers": ["bn1", "layer2.0.conv2", "layer4.1.bn1"],
    "faults": [
        ("layer2.0.downsample.1", with_epsilon(1e-3)),
        ("layer3.1.conv1", with_one_element_changed),
        ("layer1.0.conv2", with_weight_scaled),
        ("layer4.1.bn1", with_epsilon(1e-3)),
        ("layer2.1.relu", lambda _: nn.GELU()),
    ],
}
BERT = {
    "layers": ["bert.embeddings.LayerNorm", f"{LAYER}.0.intermediate.dense", f"{LAYER}.1.output.dense"],
    "faults": [
        (f"{LAYER}.1.intermediate.intermediate_act_fn", lambda _: nn.ReLU()),
        (f"{LAYER}.0.output.LayerNorm", with_epsilon(1e-5)),
        (f"{LAYER}.1.attention.self.key", with_one_element_changed),
        ("bert.embeddings.position_embeddings", with_one_element_changed),
    ],
}
CASES = [
    pytest.param((small_resnet, RESNET), id="small_resnet"),
    pytest.param((small_bert, BERT), id="small_bert"),
    pytest.param((real_resnet, RESNET), id="resnet18", marks=pytest.mark.models),
    pytest.param((real_bert, BERT), id="minilm", marks=pytest.mark.models),
]


@attrs.frozen
class Model:
    module: nn.Module
    args: tuple
    layers: list
    faults: list

    def changed(self, path, change):
        module = copy.deepcopy(self.module)
        module.set_submodule(path, change(module.get_submodule(path)))
        return attrs.evolve(self, module=module.eval())

    def to(self, dtype):
        args = tuple(arg.to(dtype) if arg.is_floating_point() else arg for arg in self.args)
        return attrs.evolve(self, module=copy.deepcopy(self.module).to(dtype), args=args)

    def __call__(self):
        with torch.no_grad():
            self.module(*self.args).tolist()

    def graph(self):
        return router.from_torch(self.module, *self.args)


@pytest.fixture(scope="module", params=CASES)
def model(request):
    build, plan = request.param
    return Model(*build(), **plan)


def scope_of(path):
    return path.replace(".", "/")


def test_sound_recordings_in_half_precision_agree(model, record):
    wide, autocast = record(model), torch.autocast("cpu", torch.bfloat16)(model)
    for run, values in ((model.to(torch.bfloat16), "modules"), (model.to(torch.float16), "all"), (autocast, "read")):
        report = router.compare_streams(wide, record(run, values=values))
        assert report.ok, report
        assert report.drift > 1e-5


def test_a_layer_that_cancels_in_bf16(model, record):
    for path in model.layers:
        faulty = model.changed(path, Cancelling)
        first = router.compare_streams(record(faulty), record(faulty.to(torch.bfloat16))).first
        assert (first.scope, first.a.name, first.cause) == (scope_of(path), "sub", "rounding")
    graphs = faulty.graph(), faulty.to(torch.bfloat16).graph()
    report = router.compare_streams(*graphs, dict(zip(graphs[0].inputs, model.args, strict=True)))
    assert report.first.scope == scope_of(path)
    assert "test_modules.py:" in report.verdict


@pytest.mark.parametrize(
    ("model", "dynamo"),
    [pytest.param(*case.values, False, id=case.id, marks=case.marks) for case in CASES]
    + [pytest.param(*case.values, True, id=f"{case.id}-dynamo", marks=case.marks) for case in CASES[2:]],
    indirect=["model"],
)
def test_an_export_agrees_and_its_faults_are_named(model, record, export, dynamo):
    graph, recording, sound = model.graph(), record(model), export(model.module, model.args, dynamo)
    inputs = dict(zip(graph.inputs, model.args, strict=True))
    for report in (router.compare_streams(graph, sound, inputs), router.compare_streams(sound, recording)):
        assert report.ok, report
        assert report.coverage[0].missed == ()
    for path, change in model.faults[: 2 if dynamo else None]:
        faulty = export(model.changed(path, change).module, model.args, dynamo)
        assert router.compare_streams(graph, faulty, inputs).first.scope == scope_of(path)
        first = router.compare_streams(faulty, recording).first
        assert first.scope == scope_of(path)
        assert (first.cause == "weights") == (change in (with_one_element_changed, with_weight_scaled))


def test_a_changed_weight_comes_before_an_earlier_fault(model, record):
    path = next(path for path, change in model.faults if change is with_one_element_changed)
    faulty = model.changed(path, with_one_element_changed).changed(model.layers[0], Cancelling).to(torch.bfloat16)
    report = router.compare_streams(record(model), record(faulty))
    assert report.verdict.startswith(f"The weights differ, first in scope {scope_of(path)}")
    assert " in 1 of " in report.first.detail
    assert next(row for row in report.rows if row.blamed).scope == scope_of(model.layers[0])


def test_other_inputs_are_named(model, record):
    other = attrs.evolve(model, args=(model.args[0].flip(0, -1), *model.args[1:]))
    assert router.compare_streams(record(model), record(other)).verdict.startswith("The inputs differ")


@pytest.mark.parametrize("order", [1, -1])
def test_a_fault_in_pytorchs_values_alone(model, record, order):
    sound, scope = record(model), scope_of(model.layers[1])
    handle, value = next(item for item in sound.stored.items() if item[1].label == f"output of {scope}")
    faulty = attrs.evolve(sound, stored={**sound.stored, handle: attrs.evolve(value, source=value.numpy() * 1.01)})
    first = router.compare_streams(*[sound, faulty][::order]).first
    assert (first.scope, first.cause, first.detail) == (scope, "stored", f"in stream {'b' if order == 1 else 'a'}")


def test_a_fused_layer_with_the_batch_first_agrees_with_its_export(record, export):
    layer = models.untrained(lambda: nn.Sequential(nn.TransformerEncoderLayer(32, 4, 64, batch_first=True)))
    model = Model(layer, (models.noise(2, 7, 32),), [], [])
    for other in (model.graph(), export(layer, model.args)):
        report = router.compare_streams(record(model), other)
        assert report.ok, report


def test_an_activation_swapped_before_an_op_that_onnx_spells_otherwise(record, export):
    module = models.untrained(lambda: nn.Sequential(nn.Conv2d(3, 8, 3), nn.GELU(), nn.AdaptiveAvgPool2d(1)))
    model = Model(module, (models.noise(2, 3, 8, 8),), [], [])
    faulty = export(model.changed("1", lambda _: nn.ReLU()).module, model.args)
    first = router.compare_streams(model.graph(), faulty).first
    assert (first.scope, first.a.name, first.b.name) == ("1", "gelu", "relu")


def test_a_recorded_lstm_agrees_with_its_graph(record):
    module, x = models.untrained(lambda: nn.Sequential(nn.LSTM(8, 16))), models.noise(2, 5, 8)
    graph = router.from_torch(module, x)
    report = router.compare_streams(record(torch.no_grad()(module), x), graph)
    assert report.ok, report
    module[0].bias_hh_l0.data[3] += 0.1
    assert router.compare_streams(record(torch.no_grad()(module), x), graph).first.cause == "weights"


@pytest.mark.parametrize("order", [1, -1])
def test_a_module_that_does_nothing_on_one_side_is_named(record, order):
    module = models.untrained(lambda: nn.Sequential(nn.Linear(8, 8), nn.Dropout(), nn.Linear(8, 8)))
    runs = [record(module.train(is_training), models.noise(4, 8)) for is_training in (False, True)]
    assert router.compare_streams(*runs[::order]).first.scope == "1"


def top_indices(logits):
    return logits.topk(40).indices.float().mean()


def top_probabilities(logits):
    masked = logits.masked_fill(logits < logits.topk(40).values[:, -1:], -torch.inf)
    return masked.sort().values.softmax(-1).cumsum(-1)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("select", [top_indices, top_probabilities])
def test_ties_among_the_top_k_in_bf16_raise_no_alarm(record, select, order):
    logits = models.noise(8, 200) / 50 + 1
    runs = [record(lambda x: select(x * 2).tolist(), logits.to(dtype)) for dtype in (torch.float32, torch.bfloat16)]
    report = router.compare_streams(*runs[::order])
    assert report.ok, report
