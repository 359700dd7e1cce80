"""Lowers ops to ONNX nodes. Importing a family's module adds its rules; only ``model`` needs the onnx package.

A model must be right under ONNX Runtime's default options. Its optimiser matches some patterns too loosely, and some of
its kernels lose precision, so a rule does not always emit the obvious node. Each such rule says what it avoids.
"""

from ir.families import import_families
from ir.onnx.emitter import Emitter

import_families(__name__)

__all__ = ["Emitter"]
