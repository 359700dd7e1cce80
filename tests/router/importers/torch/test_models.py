import collections

import pytest

from tests.models import MODELS, NAMES

WHOLE = {
    "mobilenet": {"conv2d": 11, "batch_norm": 7, "linear": 1},
    "convnext": {"conv2d": 4, "layer_norm": 2, "gelu": 2, "linear": 5},
    "unet": {"conv_transpose2d": 1, "max_pool2d": 2, "group_norm": 1, "interpolate": 1},
    "minilm": {"attention": 6, "linear": 37, "layer_norm": 13, "gelu": 6, "embedding": 3},
    "resnet50": {"conv2d": 53, "batch_norm": 53, "linear": 1},
    "vit": {"attention": 12, "linear": 73, "layer_norm": 25, "gelu": 12},
    "distilgpt2": {"attention": 6, "linear": 25, "layer_norm": 13},
    "whisper_encoder": {"conv1d": 2, "attention": 4, "linear": 24, "layer_norm": 9},
}


@pytest.mark.parametrize("name", NAMES)
def test_a_model_matches_pytorch_with_its_ops_whole_and_its_parameters_named(name, agrees):
    module, inputs = MODELS[name]()

    graph = agrees(module, **inputs, tolerance=1e-4)

    counts = collections.Counter(op.name for op in graph.ops)
    assert {op: counts[op] for op in WHOLE[name]} == WHOLE[name]
    assert dict(module.named_parameters()).keys() <= graph.constants.keys()
    assert graph.inputs.keys() == inputs.keys()
