"""Normalisations by means and arithmetic."""

import math

from ir import ops
from ir.builder import Builder
from ir.decompose.table import decomposition
from ir.tensor import Shape, TensorIr


def _over_rms(b: Builder, x: TensorIr, axes: Shape, epsilon: float) -> TensorIr:
    return b.mul(x, b(ops.RsqrtOpIr, b.add(b(ops.MeanOpIr, b.mul(x, x), axes, True), epsilon)))


def _standardised(b: Builder, x: TensorIr, epsilon: float) -> TensorIr:
    for _ in range(2):  # The second pass removes the rounding error of a large mean.
        x = b(ops.SubOpIr, x, b(ops.MeanOpIr, x, -1, True))
    return _over_rms(b, x, (-1,), epsilon)


def _by_channel(b: Builder, vector: TensorIr | None, x: TensorIr) -> TensorIr | None:
    return vector and b.reshape(vector, vector.shape + (1,) * (x.ndim - 2))


@decomposition(ops.BatchNormOpIr)
def batch_norm(b: Builder, op: ops.BatchNormOpIr) -> TensorIr:
    scale = b.mul(op.gamma, b(ops.RsqrtOpIr, b.add(op.variance, op.epsilon)))
    centred = b(ops.SubOpIr, op.x, _by_channel(b, op.mean, op.x))
    return b.add(b.mul(centred, _by_channel(b, scale, op.x)), _by_channel(b, op.beta, op.x))


@decomposition(ops.LayerNormOpIr)
def layer_norm(b: Builder, op: ops.LayerNormOpIr) -> TensorIr:
    return b.add(b.mul(_standardised(b, op.x, op.epsilon), op.gamma), op.beta)


@decomposition(ops.RmsNormOpIr)
def rms_norm(b: Builder, op: ops.RmsNormOpIr) -> TensorIr:
    return b.mul(_over_rms(b, op.x, op.axes, op.eps), op.weight)


@decomposition(ops.GroupNormOpIr)
def group_norm(b: Builder, op: ops.GroupNormOpIr) -> TensorIr:
    groups = b.reshape(op.x, (op.x.shape[0], op.num_groups, math.prod(op.x.shape[1:]) // op.num_groups))
    out = b.reshape(_standardised(b, groups, op.eps), op.x.shape)
    return b.add(b.mul(out, _by_channel(b, op.weight, op.x)), _by_channel(b, op.bias, op.x))
