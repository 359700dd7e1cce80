"""Runs whole graphs on ONNX Runtime."""

from runners.onnxruntime.runner import OnnxRuntimeRunner

__all__ = ["OnnxRuntimeRunner"]
