"""Folds a batch norm with constant statistics into the convolution before it."""

import contextlib

import attrs
import numpy as np

from ir.builder import temporary_handle
from ir.dtype import Array
from ir.op import OpIr
from ir.ops.conv import Conv
from ir.ops.norm import BatchNormOpIr
from ir.passes.computation import Computation
from ir.passes.liveness import sole_readers


def fold_batch_norms(computation: Computation) -> list[OpIr]:
    ops, readers = dict(enumerate(computation.ops)), sole_readers(computation.ops, computation.outputs)
    for position, conv in enumerate(computation.ops):
        if isinstance(conv, Conv) and conv.out.id in readers:
            norm = computation.ops[readers[conv.out.id]]
            if type(norm) is BatchNormOpIr and norm.x == conv.out and _can_fold(conv, norm, computation):
                with contextlib.suppress(OverflowError):
                    ops[position] = _folded(conv, norm, computation)
                    del ops[readers[conv.out.id]]
    return list(ops.values())


def _can_fold(conv: Conv, norm: BatchNormOpIr, computation: Computation) -> bool:
    # Scaled weights would be rounded to half precision, an error that the recorded program does not have.
    if conv.out.dtype.is_half or not all(map(computation.target.is_built_in, (conv, norm))):
        return False
    return all(tensor.id in computation.constants for tensor in conv.inputs[1:] + norm.inputs[1:])


def _folded(conv: Conv, norm: BatchNormOpIr, computation: Computation) -> Conv:
    constants, transform = computation.constants, computation.target.transform
    gamma, beta, mean, variance = (constants[tensor.id] for tensor in norm.inputs[1:])
    old_bias = [constants[conv.bias.id]] if conv.bias else []
    weight, bias = (attrs.evolve(tensor, id=temporary_handle()) for tensor in (conv.weight, norm.inputs[2]))
    constants[weight.id] = transform(_weight, [constants[conv.weight.id], gamma, variance], epsilon=norm.epsilon)
    constants[bias.id] = transform(_bias, [beta, gamma, variance, mean, *old_bias], epsilon=norm.epsilon)
    return attrs.evolve(conv, weight=weight, bias=bias, out=norm.out)


def _weight(weight: Array, gamma: Array, variance: Array, *, epsilon: float) -> Array:
    return _finite((weight.T * _scale(gamma, variance, epsilon)).T.astype(weight.dtype))


def _bias(beta: Array, gamma: Array, variance: Array, mean: Array, bias: Array | int = 0, *, epsilon: float) -> Array:
    return _finite(((bias - mean.astype(np.float64)) * _scale(gamma, variance, epsilon) + beta).astype(beta.dtype))


def _scale(gamma: Array, variance: Array, epsilon: float) -> Array:
    return np.asarray(gamma / np.sqrt(variance.astype(np.float64) + epsilon))


def _finite(array: Array) -> Array:
    """A folded weight that is not finite would put NaNs where the two ops give none."""
    if not np.isfinite(array).all():
        raise OverflowError
    return array
