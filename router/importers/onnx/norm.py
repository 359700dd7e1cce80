"""Normalisations. Statistics are kept in f32 at least, which is all that ``stash_type`` can ask for."""

import math

from ir.dim import same
from router import ops
from router.importers import formulas
from router.importers.onnx.table import Node, axis_of, dtype_of, fixed, recorder, rule
from router.importers.rules import widened
from router.shorthands import cast, reshape, wide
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
) -> Tensor | tuple[Tensor, ...]:
    operands = (x[:, None] if x.ndim == 1 else x, scale, bias, mean, variance)  # A vector is a batch of one channel.
    dtypes = {one.dtype for one in operands}
    common = x.dtype if len(dtypes) == 1 else max((dtype.compute for dtype in dtypes), key=lambda one: one.itemsize)
    batch, scale, bias, *moments = (cast(one, common) for one in operands)
    if training_mode:
        dims = (0, *range(2, batch.ndim))
        moments = [ops.mean(batch, dims), ops.var(batch, dims)]
    y = reshape(cast(ops.batch_norm(batch, scale, bias, *moments, epsilon=epsilon), x.dtype), x.shape)
    if not training_mode:
        return y
    pairs = zip((mean, variance), moments, strict=True)
    return y, *(
        cast(wide(old) * momentum + cast(new, old.dtype.compute) * (1 - momentum), old.dtype) for old, new in pairs
    )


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
    if all(same(one.shape, sizes) for one in (scale, bias) if one is not None):
        shift = None if bias is None else reshape(bias, (width,))
        y = reshape(ops.layer_norm(rows, reshape(scale, (width,)), shift, epsilon=epsilon), x.shape)
    else:
        y = reshape(ops.layer_norm(wide(rows), recorder().ones((width,), x.dtype.compute), epsilon=epsilon), x.shape)
        y = cast(y * wide(scale) if bias is None else y * wide(scale) + wide(bias), x.dtype)
    if not any(node.outputs[1:]):
        return y
    return y, *statistics(cast(x, dtype_of(stash_type)), axis, epsilon)


def statistics(x: Tensor, axis: int, epsilon: float) -> tuple[Tensor, Tensor]:
    """The mean, and the reciprocal of the standard deviation, over the axes from ``axis`` on."""
    dims = tuple(range(x.ndim)[axis:])
    return ops.mean(x, dims, keepdim=True), ops.rsqrt(ops.var(x, dims, keepdim=True) + epsilon)


@rule("RMSNormalization")
def rms_norm(
    node: Node, x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    sizes = x.shape[axis_of(axis, x.ndim) :]
    if same(scale.shape, sizes) and scale.dtype is x.dtype:
        return ops.rms_norm(x, sizes, scale, epsilon)
    return cast(cast(ops.rms_norm(wide(x), sizes, None, epsilon), scale.dtype.compute) * wide(scale), scale.dtype)


@rule("InstanceNormalization")
def instance_norm(node: Node, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return ops.group_norm(x, fixed(scale.size, "number of channels"), scale, bias, epsilon)


@rule("GroupNormalization")
def group_norm(
    node: Node, x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    if node.opset < 21:  # Before that, there is a scale and a bias for each group.
        groups = recorder().arange(x.shape[1]) // (x.shape[1] // num_groups)
        scale, bias = scale[groups], bias[groups]
    return ops.group_norm(x, num_groups, scale, bias, epsilon)


@rule("LpNormalization")
@widened
def lp_norm(node: Node, x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    norm = formulas.norm(x, p, lambda terms: ops.sum(terms, axis, keepdim=True))
    return x / ops.where(norm == 0, math.inf, norm)


@rule("LRN")
@widened
def lrn(node: Node, x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Tensor:
    squares = reshape(x * x, (x.shape[0], 1, x.shape[1], math.prod(x.shape[2:])))
    means = ops.avg_pool2d(squares, (size, 1), stride=1, padding=[((size - 1) // 2, size // 2), (0, 0)])
    return x / (reshape(means, x.shape) * alpha + bias) ** beta
