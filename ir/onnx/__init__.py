"""Lowers ops to ONNX nodes. Importing a family's module adds its rules; only ``model`` needs the onnx package."""

from ir.onnx import attention, conv, elementwise, fft, indexing, linear, pool, reduction, resampling, shape  # noqa: F401
from ir.onnx.emitter import Emitter

__all__ = ["Emitter"]
