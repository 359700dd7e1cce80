"""Replays on the ONNX Runtime runner, beside ONNX Runtime run directly on PyTorch's own export of the same model."""

import io
import warnings
from collections.abc import Callable
from typing import Any

import onnxruntime
import torch

from benchmarks.harness import Race, report
from benchmarks.models import Model, minilm, resnet18
from router import Client


def direct(model: Model) -> Callable[[], Any]:
    """A run of ONNX Runtime with its default options, which owes nothing to opstream."""
    file: Any = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model.module, model.tensors, file, input_names=list(model.inputs), dynamo=False, opset_version=20
        )
    session = onnxruntime.InferenceSession(file.getvalue())
    return lambda: session.run(None, model.inputs)[0]


def main() -> None:
    with Client("onnxruntime") as client:
        report(
            Race(name=model.name, ours=model.replay_on(client), theirs=direct(model), peer="ONNX Runtime", target=1.15)
            for model in (resnet18(1), resnet18(8), minilm())
        )


if __name__ == "__main__":
    main()
