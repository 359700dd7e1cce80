"""Folds a batch norm with constant statistics into the convolution before it."""

from collections.abc import Iterable, MutableMapping, Sequence

import attrs
import numpy as np

from ir.builder import temporary_handle
from ir.dtype import Array
from ir.op import OpIr
from ir.ops.conv import Conv
from ir.ops.norm import BatchNormOpIr
from ir.passes.liveness import sole_readers
from ir.tensor import TensorIr


def fold_batch_norms(ops: Sequence[OpIr], constants: MutableMapping[int, Array], keep: Iterable[int]) -> list[OpIr]:
    """``ops`` with each such pair as one convolution, whose new weight and bias are added to ``constants``."""
    readers = sole_readers(ops, keep)
    result: list[OpIr | None] = list(ops)
    for position, conv in enumerate(ops):
        if isinstance(conv, Conv) and conv.out.id in readers:
            norm = ops[readers[conv.out.id]]
            if type(norm) is BatchNormOpIr and norm.x == conv.out and (folded := _fold(conv, norm, constants)):
                result[position], result[readers[conv.out.id]] = folded, None
    return [op for op in result if op is not None]


def _fold(conv: Conv, norm: BatchNormOpIr, constants: MutableMapping[int, Array]) -> Conv | None:
    dtype = conv.out.dtype
    # Scaled weights would be rounded to half precision, an error that the recorded program does not have.
    if dtype.is_half or any(tensor.id not in constants for tensor in conv.inputs[1:] + norm.inputs[1:]):
        return None
    gamma, beta, mean, variance = (constants[tensor.id].astype(np.float64) for tensor in norm.inputs[1:])
    with np.errstate(all="ignore"):
        scale = gamma / np.sqrt(variance + norm.epsilon)
        weight = (constants[conv.weight.id].T * scale).T.astype(dtype.numpy)
        bias = (((constants[conv.bias.id] if conv.bias else 0) - mean) * scale + beta).astype(dtype.numpy)
    if not (np.isfinite(weight).all() and np.isfinite(bias).all()):
        return None
    weight_ir, bias_ir = (TensorIr(temporary_handle(), array.shape, dtype) for array in (weight, bias))
    constants[weight_ir.id], constants[bias_ir.id] = weight, bias
    return attrs.evolve(conv, weight=weight_ir, bias=bias_ir, out=norm.out)
