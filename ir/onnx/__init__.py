"""Lowers ops to ONNX nodes. Importing a family's module adds its rules; only ``model`` needs the onnx package.

A model must be right under ONNX Runtime's default options. Its optimiser matches some patterns too loosely, and some of
its kernels lose precision, so a rule does not always emit the obvious node. Each such rule says what it avoids.
"""

from ir.onnx import (  # noqa: F401
    activation,
    arithmetic,
    attention,
    conv,
    fft,
    indexing,
    linear,
    logic,
    norm,
    pool,
    reduction,
    resampling,
    shape,
)
from ir.onnx.emitter import Emitter

__all__ = ["Emitter"]
