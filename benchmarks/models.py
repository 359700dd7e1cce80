"""Real models for the runners' benchmarks, each as a PyTorch module and as a graph."""

import functools
import io
import warnings
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np
import onnxruntime
import torch
import transformers

import ir
import router
from benchmarks.torch_resnet import torch_resnet18
from examples.resnet18 import SIDE, capture_resnet18, load_weights
from ir.dtype import Array
from router import Client


def on_onnx_runtime(onnx: bytes, inputs: dict[str, Array]) -> Callable[[], Any]:
    """With its default options."""
    session = onnxruntime.InferenceSession(onnx)
    return lambda: session.run(None, inputs)[0]


def on_openvino(onnx: bytes, inputs: dict[str, Array]) -> Callable[[], Any]:
    """For these shapes, and in f32: by default it would use bf16 on a processor that has it."""
    import openvino  # The other benchmarks do without it.

    model = (core := openvino.Core()).read_model(onnx)
    model.reshape({name: list(array.shape) for name, array in inputs.items()})
    request = core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"}).create_infer_request()
    return lambda: request.infer(inputs, share_inputs=True, share_outputs=True)[0]


@attrs.frozen(slots=False)
class Model:
    """``module`` and ``graph`` take ``inputs`` in order, and give one tensor."""

    name: str
    module: torch.nn.Module
    graph: ir.Graph
    inputs: dict[str, Array]

    @property
    def tensors(self) -> tuple[torch.Tensor, ...]:
        return tuple(map(torch.from_numpy, self.inputs.values()))

    def eager(self) -> Any:
        with torch.inference_mode():
            return self.module(*self.tensors).numpy()

    def replay_on(self, client: Client) -> Callable[[], Any]:
        """The work to time. Its result is first checked against PyTorch's."""
        return self._checked(lambda: client.run(self.graph, *self.inputs.values()).numpy())

    @functools.cached_property
    def onnx(self) -> bytes:
        """PyTorch's own export; opstream plays no part."""
        file: Any = io.BytesIO()
        with warnings.catch_warnings(action="ignore"):
            names = list(self.inputs)
            torch.onnx.export(self.module, self.tensors, file, input_names=names, dynamo=False, opset_version=20)
        return bytes(file.getvalue())

    def on_onnx_runtime(self) -> Callable[[], Any]:
        return self._checked(on_onnx_runtime(self.onnx, self.inputs))

    def on_openvino(self) -> Callable[[], Any]:
        return self._checked(on_openvino(self.onnx, self.inputs))

    def _checked(self, work: Callable[[], Any]) -> Callable[[], Any]:
        expected = self.eager()
        np.testing.assert_allclose(work(), expected, atol=1e-4 * np.abs(expected).max())
        return work


class FirstOutput(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model
        self.eval()

    def forward(self, x: torch.Tensor, attention_mask: torch.Tensor | None = None) -> Any:
        return (self.model(x) if attention_mask is None else self.model(x, attention_mask=attention_mask))[0]


def _images(batch: int) -> dict[str, Array]:
    return {"image": np.random.default_rng(0).standard_normal((batch, 3, SIDE, SIDE), np.float32)}


def imported(name: str, model: torch.nn.Module, inputs: dict[str, Array]) -> Model:
    module = FirstOutput(model)
    return Model(name, module, router.from_torch(module, *map(torch.from_numpy, inputs.values())), inputs)


def resnet18(batch: int) -> Model:
    graph = capture_resnet18(Client(), batch)
    return Model(f"ResNet-18, batch {batch}", torch_resnet18(load_weights()), graph, _images(batch))


def resnet50() -> Model:
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    return imported("ResNet-50, batch 1", model, _images(1))


def sentences(batch: int, length: int) -> dict[str, Array]:
    """Of up to ``length`` tokens, padded."""
    random = np.random.default_rng(0)
    mask = (np.arange(length) < random.integers(length // 2, length + 1, (batch, 1))).astype(np.int64)
    return {"input_ids": random.integers(1000, 30000, (batch, length)) * mask, "attention_mask": mask}


def minilm(batch: int = 8, length: int = 128) -> Model:
    model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    return imported(f"MiniLM, {batch}x{length} tokens", model, sentences(batch, length))
