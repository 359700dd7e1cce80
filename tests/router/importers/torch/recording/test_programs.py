"""Whole programs get the same bits when they are recorded, and replay where PyTorch is not installed."""

import subprocess
import sys

import pytest
import torch
from torch import nn

import ir
import router
from ir.unknown import StandIn
from tests import programs
from tests.models import noise, pretrained

WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; from router.cli import main; main()"


def replays_without_pytorch(path):
    command = [sys.executable, "-c", WITHOUT_TORCH, "replay", str(path), "--check"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr


def stand_ins(path):
    return {op.name for op in ir.load(path, mmap=True).ops if isinstance(op, StandIn)}


def bits(program):
    return [tensor.tolist() for tensor in program.model.state_dict().values()]


SMALL = {"train_resnet18": {"width": 8}}
VARIANTS = [
    *((name, "modules", {}) for name in programs.PROGRAMS),
    ("train_bert", "read", {"foreach": True}),
    ("train_llama", "all", {"autocast": True, "dropout": 0}),
    pytest.param("train_resnet18", "modules", {"autocast": True, "foreach": True}, marks=pytest.mark.exhaustive),
    pytest.param("train_resnet18", "read", {"width": 64, "steps": 3}, marks=pytest.mark.exhaustive),
]


@pytest.mark.parametrize(("name", "values", "options"), VARIANTS)
def test_training_and_sampling(name, values, options, tmp_path):
    plain, watched = (programs.PROGRAMS[name](**SMALL.get(name, {}) | options) for _ in range(2))
    with router.record_torch(tmp_path / "run.ops", values):
        results = watched()
    assert (results, bits(watched)) == (plain(), bits(plain))
    assert stand_ins(tmp_path / "run.ops") <= {"aten.multinomial"}
    replays_without_pytorch(tmp_path / "run.ops")


@torch.library.custom_op("recording_tests::nms", mutates_args=())
def nms(boxes: torch.Tensor, scores: torch.Tensor, threshold: float) -> torch.Tensor:
    """An extension's op, as torchvision's is."""
    areas, kept = (boxes[:, 2:] - boxes[:, :2]).prod(1), []
    for box in scores.argsort(descending=True).tolist():
        sides = torch.minimum(boxes[box, 2:], boxes[kept, 2:]) - torch.maximum(boxes[box, :2], boxes[kept, :2])
        shared = sides.clamp(min=0).prod(1)
        if not (shared / (areas[box] + areas[kept] - shared) > threshold).any():
            kept.append(box)
    return torch.tensor(kept, dtype=torch.int64)


class Detector(nn.Module):
    """One level of a RetinaNet, with three classes."""

    def __init__(self):
        super().__init__()
        self.backbone = nn.Sequential(programs.BasicBlock(3, 8, 2), programs.BasicBlock(8, 16, 2))
        self.classes, self.boxes = nn.Conv2d(16, 3, 3, padding=1), nn.Conv2d(16, 4, 3, padding=1)

    def forward(self, images):
        batch = images[0].new_full((len(images), 3, 48, 48), 0)
        for image, padded in zip(images, batch, strict=True):
            image = nn.functional.interpolate(image[None], scale_factor=1.5, mode="bilinear")[0]
            padded[:, : image.shape[1], : image.shape[2]].copy_(image)
        features = self.backbone(batch)
        rows, columns = torch.meshgrid(torch.arange(12) * 4, torch.arange(12) * 4, indexing="ij")
        centres = torch.stack([columns, rows], -1).reshape(-1, 2).float()
        logits, deltas = (head(features).flatten(2).mT for head in (self.classes, self.boxes))
        return [self.detections(*pair, centres) for pair in zip(logits, deltas, strict=True)]

    def detections(self, logits, deltas, centres):
        scores = logits.sigmoid().flatten()
        (places,) = torch.where(likely := scores > 0.5)
        scores, best = scores[likely].topk(min(60, len(places)))
        anchors, labels = torch.div(places[best], 3, rounding_mode="floor"), places[best] % 3
        middles, halves = centres[anchors] + deltas[anchors, :2] * 8, deltas[anchors, 2:].clamp(max=4).exp() * 6
        boxes = torch.cat([middles - halves, middles + halves], 1)
        boxes[:, 0::2].clamp_(0, 48)
        kept = nms(boxes + labels[:, None] * (boxes.max() + 1), scores, 0.3)
        return {"boxes": boxes[kept], "scores": scores[kept], "labels": labels[kept]}


@pytest.mark.parametrize("values", ["read", "modules"])
def test_a_detector_with_nms(values, tmp_path):
    torch.manual_seed(0)
    model, images = Detector().eval(), [noise(3, 32, 24), noise(3, 20, 32)]

    @torch.no_grad()
    def detect():
        return [[part.tolist() for part in found.values()] for found in model(images)]

    with router.record_torch(tmp_path / "run.ops", values):
        results = detect()
    assert results == detect()
    assert all(5 < len(labels) < 60 for *_, labels in results)
    assert "recording_tests.nms" in stand_ins(tmp_path / "run.ops")
    replays_without_pytorch(tmp_path / "run.ops")


def smollm2():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    prompt = pretrained("AutoTokenizer", name)("The ferry leaves the harbour at", return_tensors="pt")
    return pretrained("AutoModelForCausalLM", name), {**prompt, "do_sample": True, "top_p": 0.9}


def whisper():
    return pretrained("WhisperForConditionalGeneration", "openai/whisper-tiny"), {"input_features": noise(1, 80, 3000)}


@pytest.mark.models
@pytest.mark.parametrize(("build", "scope"), [(smollm2, "model/layers/29/mlp"), (whisper, "model/encoder/conv1")])
def test_real_models_generate(build, scope, tmp_path):
    model, arguments = build()

    def generate():
        torch.manual_seed(0)
        logits = []
        with model.get_output_embeddings().register_forward_hook(lambda *call: logits.append(call[-1].clone())):
            tokens = model.generate(**arguments, min_new_tokens=3, max_new_tokens=3).tolist()
        return tokens, torch.cat(logits, 1)

    with router.record_torch(tmp_path / "run.ops"):
        tokens, logits = generate()
    plain = generate()
    assert tokens == plain[0]
    assert torch.equal(logits, plain[1])
    assert scope in {op.origin.scope for op in ir.load(tmp_path / "run.ops", mmap=True).ops}
    replays_without_pytorch(tmp_path / "run.ops")
    (tmp_path / "run.ops").unlink()
