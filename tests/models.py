"""Models for tests. `MODELS[name]()` gives a module in eval mode, and keyword arguments to call it with."""

import pytest
import torch
from torch import nn

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = ["A cat sleeps.", "The ferry leaves the harbour at nine, if the fog has lifted by then."]


class Function(nn.Module):
    """A function as a module."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def pretrained(kind, name):
    import transformers

    return getattr(transformers, kind).from_pretrained(name)


def minilm():
    tokens = pretrained("AutoTokenizer", MINILM)(SENTENCES, padding=True, return_tensors="pt")
    return pretrained("AutoModel", MINILM), dict(tokens)


def resnet50():
    return pretrained("ResNetForImageClassification", "microsoft/resnet-50"), {"pixel_values": noise(1, 3, 224, 224)}


def vit():
    module = pretrained("ViTForImageClassification", "google/vit-base-patch16-224")
    return module, {"pixel_values": noise(1, 3, 224, 224)}


def distilgpt2():
    tokens = pretrained("AutoTokenizer", "distilbert/distilgpt2")(SENTENCES[1], return_tensors="pt")
    return pretrained("AutoModelForCausalLM", "distilbert/distilgpt2"), dict(tokens)


def whisper_encoder():
    return pretrained("WhisperModel", "openai/whisper-tiny").encoder, {"input_features": noise(1, 80, 3000)}


def conv_norm(inputs, outputs, kernel, activation, stride=1, groups=1):
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), activation)


class InvertedResidual(nn.Module):
    def __init__(self, inputs, outputs, kernel, stride):
        super().__init__()
        wide = 4 * inputs
        self.widen = conv_norm(inputs, wide, 1, nn.Hardswish(inplace=True))
        self.depthwise = conv_norm(wide, wide, kernel, nn.ReLU6(inplace=True), stride, wide)
        self.gate = nn.Sequential(
            nn.AdaptiveAvgPool2d(1), nn.Conv2d(wide, inputs, 1), nn.ReLU(), nn.Conv2d(inputs, wide, 1), nn.Hardsigmoid()
        )
        self.narrow = conv_norm(wide, outputs, 1, nn.Identity())

    def forward(self, x):
        wide = self.depthwise(self.widen(x))
        out = self.narrow(wide * self.gate(wide))
        if out.shape == x.shape:
            out += x
        return out


class ConvNextBlock(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.depthwise = nn.Conv2d(width, width, 7, padding=3, groups=width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width, eps=1e-6), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.scale = nn.Parameter(torch.rand(width, 1, 1))

    def forward(self, x):
        return x + self.scale * self.mlp(self.depthwise(x).permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.top = conv_norm(3, 8, 3, nn.ReLU())
        self.middle = nn.Sequential(
            nn.MaxPool2d(2), nn.Conv2d(8, 16, 3, padding="same"), nn.GroupNorm(4, 16), nn.SiLU()
        )
        self.bottom = nn.Sequential(nn.MaxPool2d(2), conv_norm(16, 32, 3, nn.LeakyReLU(0.1)))
        self.transposed = nn.ConvTranspose2d(32, 16, 2, stride=2)
        self.up = nn.Sequential(conv_norm(32, 8, 3, nn.ReLU()), nn.Upsample(scale_factor=2, mode="bilinear"))
        self.head = nn.Conv2d(16, 2, 1)

    def forward(self, x):
        top = self.top(x)
        middle = self.middle(top)
        joined = torch.cat([middle, self.transposed(self.bottom(middle))], 1)
        return self.head(torch.cat([top, self.up(joined)], 1))


def untrained(build):
    """The module with seeded weights, and statistics in its batch norms that make a difference."""
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(0)
        module = build().eval()
        for norm in module.modules():
            if isinstance(norm, nn.BatchNorm2d):
                norm.running_mean.normal_(0, 0.1)
                norm.running_var.uniform_(0.1, 0.5)
    return module


def classifier(width):
    return nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(0.2), nn.Linear(width, 10)


def mobilenet():
    def build():
        blocks = InvertedResidual(8, 8, 3, 1), InvertedResidual(8, 16, 5, 2)
        return nn.Sequential(conv_norm(3, 8, 3, nn.Hardswish(), 2), *blocks, *classifier(16))

    return untrained(build), {"input": noise(2, 3, 32, 32)}


def convnext():
    def build():
        stages = nn.Conv2d(3, 8, 4, 4), ConvNextBlock(8), nn.Conv2d(8, 16, 2, 2), ConvNextBlock(16)
        return nn.Sequential(*stages, *classifier(16))

    return untrained(build), {"input": noise(2, 3, 32, 32)}


def unet():
    return untrained(UNet), {"x": noise(2, 3, 16, 24)}


PRETRAINED = {build.__name__: build for build in (minilm, resnet50, vit, distilgpt2, whisper_encoder)}
UNTRAINED = {build.__name__: build for build in (mobilenet, convnext, unet)}
MODELS = PRETRAINED | UNTRAINED
NAMES = [*UNTRAINED, *(pytest.param(name, marks=pytest.mark.models) for name in PRETRAINED)]
"""For `parametrize`, with a mark on the models that download weights."""
