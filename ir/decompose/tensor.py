"""Tensor ops that are special cases of others."""

import itertools
import math

from ir import ops
from ir.builder import Builder
from ir.decompose.table import decomposition
from ir.dim import Dim
from ir.ops.creation import FilledLike
from ir.tensor import TensorIr


@decomposition(ops.RsqrtOpIr)
def rsqrt(b: Builder, op: ops.RsqrtOpIr) -> TensorIr:
    return b(ops.DivOpIr, 1, b(ops.SqrtOpIr, op.x))


@decomposition(ops.ReciprocalOpIr)
def reciprocal(b: Builder, op: ops.ReciprocalOpIr) -> TensorIr:
    return b(ops.DivOpIr, 1, op.x)


@decomposition(ops.TruncOpIr)
def trunc(b: Builder, op: ops.TruncOpIr) -> TensorIr:
    if not op.x.dtype.is_float:
        return op.x
    return b(ops.WhereOpIr, b(ops.GreaterOpIr, op.x, 0), b(ops.FloorOpIr, op.x), b(ops.CeilOpIr, op.x))


@decomposition(ops.ClampOpIr)
def clamp(b: Builder, op: ops.ClampOpIr) -> TensorIr:
    x = op.x if op.min is None else b(ops.MaximumOpIr, op.x, op.min)
    return x if op.max is None else b(ops.MinimumOpIr, x, op.max)


@decomposition(ops.MeanOpIr)
def mean(b: Builder, op: ops.MeanOpIr) -> TensorIr:
    return b(ops.DivOpIr, b.sum(op.x, op.dim, op.keepdim), math.prod(op.x.shape[axis] for axis in op.dim))


@decomposition(ops.VarOpIr)
def var(b: Builder, op: ops.VarOpIr) -> TensorIr:
    centred = b(ops.SubOpIr, op.x, b(ops.MeanOpIr, op.x, op.dim, True))
    count = math.prod(op.x.shape[axis] for axis in op.dim)
    total = b.sum(b.mul(centred, centred), op.dim, op.keepdim)
    if type(count) is Dim:
        return b(ops.DivOpIr, total, b(ops.MaximumOpIr, b.add(b.number(count, total), -op.correction), 0))
    return b(ops.DivOpIr, total, max(count - op.correction, 0))


@decomposition(ops.FlattenOpIr, ops.SqueezeOpIr, ops.UnsqueezeOpIr, ops.StopGradientOpIr)
def reshaping(b: Builder, op: ops.FlattenOpIr) -> TensorIr:
    return b.reshape(op.x, op.out.shape)


@decomposition(ops.TransposeOpIr)
def transpose(b: Builder, op: ops.TransposeOpIr) -> TensorIr:
    swapped = {op.dim0: op.dim1, op.dim1: op.dim0}
    return b(ops.PermuteOpIr, op.x, [swapped.get(axis, axis) for axis in range(op.x.ndim)])


@decomposition(ops.StackOpIr)
def stack(b: Builder, op: ops.StackOpIr) -> TensorIr:
    return b(ops.ConcatOpIr, [b(ops.UnsqueezeOpIr, part, op.dim) for part in op.tensors], op.dim)


@decomposition(ops.SplitOpIr)
def split(b: Builder, op: ops.SplitOpIr) -> list[TensorIr]:
    bounds = itertools.pairwise(itertools.accumulate(op.sizes, initial=0))
    return [b(ops.SliceOpIr, op.x, op.dim, start, end, 1) for start, end in bounds]


@decomposition(ops.UnfoldOpIr)
def unfold(b: Builder, op: ops.UnfoldOpIr) -> TensorIr:
    count, axes = op.out.shape[op.dim], range(op.out.ndim)
    positions = b.add(b.reshape(b.mul(b.arange(count), op.step), (count, 1)), b.arange(op.size))
    windows = b(ops.IndexSelectOpIr, op.x, b.reshape(positions, (positions.size,)), op.dim)
    windows = b.reshape(windows, (*op.x.shape[: op.dim], count, op.size, *op.x.shape[op.dim + 1 :]))
    return b(ops.PermuteOpIr, windows, [*axes[: op.dim + 1], *axes[op.dim + 2 :], op.dim + 1])


@decomposition(ops.FullLikeOpIr, FilledLike)
def full_like(b: Builder, op: ops.FullLikeOpIr | FilledLike) -> TensorIr:
    return b(ops.FullOpIr, op.out.shape, op.fill_value, op.dtype)
