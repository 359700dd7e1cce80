"""Normalisations. Statistics are kept in f32 at least, which is all that ``stash_type`` can ask for."""

import math

import numpy as np

from router import ops
from router.importers.onnx.table import Node, Refusal, axis_of, capture, dtype_of, rule
from router.shorthands import cast, reshape
from router.tensor import Tensor


@rule("BatchNormalization")
def batch_norm(
    node: Node,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> Tensor:
    if training_mode:
        raise Refusal("training mode is not supported")
    operands = (x, scale, bias, mean, variance)
    widest = max((one.dtype for one in operands), key=lambda dtype: dtype.itemsize)
    return cast(ops.batch_norm(*(cast(one, widest) for one in operands), epsilon=epsilon), x.dtype)


@rule("LayerNormalization")
def layer_norm(
    node: Node,
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor | tuple[Tensor, ...]:
    axis = axis_of(axis, x.ndim)
    sizes, width = x.shape[axis:], math.prod(x.shape[axis:])
    rows = reshape(x, (*x.shape[:axis], width))
    if all(one.shape == sizes for one in (scale, bias) if one is not None):
        shift = None if bias is None else reshape(bias, (width,))
        y = reshape(ops.layer_norm(rows, reshape(scale, (width,)), shift, epsilon=epsilon), x.shape)
    else:
        y = reshape(ops.layer_norm(rows, capture().ones((width,), x.dtype), epsilon=epsilon), x.shape) * scale
        y = y if bias is None else y + bias
    if not any(node.outputs[1:]):
        return y
    stashed, dims = cast(x, dtype_of(stash_type)), tuple(range(axis, x.ndim))
    return y, ops.mean(stashed, dims, keepdim=True), ops.rsqrt(ops.var(stashed, dims, keepdim=True) + epsilon)


@rule("RMSNormalization")
def rms_norm(
    node: Node, x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    sizes = x.shape[axis_of(axis, x.ndim) :]
    if scale.shape == sizes and scale.dtype is x.dtype:
        return ops.rms_norm(x, sizes, scale, epsilon)
    return cast(ops.rms_norm(x, sizes, None, epsilon), scale.dtype) * scale


@rule("InstanceNormalization")
def instance_norm(node: Node, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return ops.group_norm(x, x.shape[1], scale, bias, epsilon)


@rule("GroupNormalization")
def group_norm(
    node: Node, x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    if node.opset < 21:  # Until then, there is a scale and a bias for each group.
        groups = np.arange(num_groups).repeat(x.shape[1] // num_groups)
        scale, bias = scale[groups], bias[groups]
    return ops.group_norm(x, num_groups, scale, bias, epsilon)


@rule("LpNormalization")
def lp_norm(node: Node, x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    wide = cast(x, x.dtype.compute)
    norm = ops.sum(abs(wide) ** p, axis, keepdim=True) ** (1 / p)
    return cast(ops.where(norm == 0, 0, wide / norm), x.dtype)


@rule("LRN")
def lrn(node: Node, x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Tensor:
    wide = cast(x, x.dtype.compute)
    squares = reshape(wide * wide, (x.shape[0], 1, x.shape[1], math.prod(x.shape[2:])))
    means = ops.avg_pool2d(squares, (size, 1), stride=1, padding=[((size - 1) // 2, size // 2), (0, 0)])
    return cast(wide / (reshape(means, x.shape) * alpha + bias) ** beta, x.dtype)
