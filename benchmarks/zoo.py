"""Models of many families, built from transformers' configs with random weights, so nothing is downloaded."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import transformers

from benchmarks.models import FirstOutput, Model, imported
from ir.dtype import Array

_RANDOM = np.random.default_rng(0)
_MINILM = {"hidden_size": 384, "num_hidden_layers": 6, "num_attention_heads": 12, "intermediate_size": 1536}
_SMALL = {"hidden_size": 384, "num_attention_heads": 6, "intermediate_size": 1536}


def _signal(*shape: int) -> dict[str, Array]:
    return {"signal": _RANDOM.standard_normal(shape, np.float32)}


def _tokens(*shape: int) -> dict[str, Array]:
    return {"input_ids": _RANDOM.integers(1000, 30000, shape), "attention_mask": np.ones(shape, np.int64)}


_IMAGE = _signal(1, 3, 224, 224)
_RESNET18 = {"layer_type": "basic", "depths": [2, 2, 2, 2], "hidden_sizes": [64, 128, 256, 512]}
_B0 = {"width_coefficient": 1.0, "depth_coefficient": 1.0, "image_size": 224, "hidden_dim": 1280}
_REGNET = {"depths": [1, 3, 8, 2], "hidden_sizes": [64, 128, 320, 768], "groups_width": 16}
_ATTO = {"depths": [2, 2, 6, 2], "hidden_sizes": [40, 80, 160, 320]}
_T5 = {"d_model": 512, "num_layers": 6}
_LLAMA = {"hidden_size": 576, "intermediate_size": 1536, "num_attention_heads": 9, "num_key_value_heads": 3}

_RECIPES: dict[str, tuple[str, dict[str, Any], dict[str, Array]]] = {
    "ResNet-18": ("ResNetForImageClassification", _RESNET18, _IMAGE),
    "ResNet-50": ("ResNetForImageClassification", {}, _IMAGE),
    "RegNetY-800MF": ("RegNetForImageClassification", _REGNET, _IMAGE),
    "MobileNetV2": ("MobileNetV2ForImageClassification", {}, _IMAGE),
    "EfficientNet-B0": ("EfficientNetForImageClassification", _B0, _IMAGE),
    "HGNetV2": ("HGNetV2ForImageClassification", {}, _IMAGE),
    "ConvNeXt-Atto": ("ConvNextForImageClassification", _ATTO, _IMAGE),
    "MobileViT-S": ("MobileViTForImageClassification", {}, _signal(1, 3, 256, 256)),
    "ViT-S/16": ("ViTForImageClassification", _SMALL, _IMAGE),
    "Swin-T": ("SwinForImageClassification", {}, _IMAGE),
    "SegFormer-B0": ("SegformerForSemanticSegmentation", {"num_labels": 150}, _signal(1, 3, 256, 256)),
    "BERT, 1x16": ("BertModel", _MINILM, _tokens(1, 16)),
    "BERT, 8x128": ("BertModel", _MINILM, _tokens(8, 128)),
    "T5-small's encoder, 1x64": ("T5EncoderModel", _T5, _tokens(1, 64)),
    "GPT-2, 6 layers, 1x64": ("GPT2Model", {"n_layer": 6, "use_cache": False}, _tokens(1, 64)),
    "Llama, 8 layers, 1x32": ("LlamaModel", _LLAMA | {"num_hidden_layers": 8, "use_cache": False}, _tokens(1, 32)),
    "wav2vec 2.0, 4 layers, 2 s": ("Wav2Vec2Model", {"num_hidden_layers": 4}, _signal(1, 32000)),
}
"""Each has a class of transformers, what differs from its default config, and inputs."""


def _built(name: str) -> Model:
    kind, settings, inputs = _RECIPES[name]
    torch.manual_seed(0)
    model_class = getattr(transformers, kind)
    model = model_class(model_class.config_class(**{"num_labels": 1000} | settings))
    if hasattr(model, "efficientnet"):  # Its last pool has a window larger than the image, which OpenVINO refuses.
        model.efficientnet.pooler = torch.nn.AdaptiveAvgPool2d(1)
    _calibrate(FirstOutput(model), inputs)
    return imported(name, model, inputs)


@torch.no_grad()
def _calibrate(model: torch.nn.Module, inputs: dict[str, Array]) -> None:
    """Gives batch norms the statistics of their inputs. Without that, activations vanish or blow up with depth."""
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.reset_parameters()
            layer.train().momentum = 1.0
    model(*map(torch.from_numpy, inputs.values()))
    model.eval()


ZOO: dict[str, Callable[[], Model]] = {name: functools.partial(_built, name) for name in _RECIPES}
