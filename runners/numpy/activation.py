"""Activations."""

from typing import Any

import numpy as np

import ir
from ir.dtype import Array
from runners.numpy.table import kernel

_ZEROS = {dtype.numpy: np.zeros((), dtype.numpy) for dtype in ir.DType}


@kernel(ir.ReluOpIr)
def relu(op: ir.OpIr, x: Array, out: Array | None = None) -> Any:
    if x.size > 4096 and x.dtype.kind == "f":  # NumPy vectorises clip, but not maximum with a scalar.
        return x.clip(0, np.inf, out)
    return np.maximum(x, _ZEROS[x.dtype], out=out)


@kernel(ir.SoftmaxOpIr)
def softmax(op: ir.SoftmaxOpIr, x: Array) -> Array:
    out: Array = x - x.max(op.dim, keepdims=True, initial=-np.inf)
    np.exp(out, out=out)
    out /= out.sum(op.dim, keepdims=True)
    return out


@kernel(ir.LogSoftmaxOpIr)
def log_softmax(op: ir.LogSoftmaxOpIr, x: Array) -> Array:
    out: Array = x - x.max(op.dim, keepdims=True, initial=-np.inf)
    out -= np.log(np.exp(out).sum(op.dim, keepdims=True))
    return out
