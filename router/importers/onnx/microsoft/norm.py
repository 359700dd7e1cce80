"""Normalisations, with the sums before them."""

from typing import Any

from ir import DType
from router import ops
from router.importers.movement import positions
from router.importers.onnx.norm import rms_norm, statistics
from router.importers.onnx.quantization import dequantize
from router.importers.onnx.table import Node, recorder, rule
from router.shorthands import cast, wide
from router.tensor import Tensor


@rule("SimplifiedLayerNormalization")
def simplified_layer_norm(
    node: Node, x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Tensor, Tensor]:
    squares = ops.mean(wide(x) ** 2, tuple(range(x.ndim)[axis:]), keepdim=True)
    return rms_norm(node, x, scale, axis=axis, epsilon=epsilon), ops.rsqrt(squares + epsilon)


def _sum(x: Tensor, skip: Tensor, bias: Tensor | None) -> Tensor:
    return (x if bias is None else x + bias) + skip  # In this order, the bias joins the product before it.


@rule("com.microsoft.SkipLayerNormalization")
def skip_layer_norm(
    node: Node,
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor, ...]:
    total = _sum(x, skip, bias)
    return ops.layer_norm(total, gamma, beta, epsilon=epsilon), *statistics(wide(total), -1, epsilon), total


@rule("com.microsoft.SkipSimplifiedLayerNormalization")
def skip_rms_norm(
    node: Node, x: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> tuple[Tensor, ...]:
    total = _sum(x, skip, bias)
    y, factor = simplified_layer_norm(node, total, gamma, epsilon=epsilon)
    return y, ops.zeros_like(factor), factor, total


@rule("com.microsoft.EmbedLayerNormalization")
def embed_layer_norm(
    node: Node,
    ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    places: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Tensor, ...]:
    """The second output counts each row's tokens. ``mask_index_type`` only says whether the model uses it."""
    batch, length = ids.shape
    position_ids = positions(ids, length) if position_ids is None else position_ids
    total = ops.embedding(words, ids) + ops.embedding(places, position_ids)
    if segments is not None and segment_ids is not None:
        total = total + ops.embedding(segments, segment_ids)
    counts = recorder().zeros((batch,), DType.I32) if mask is None else ops.sum(cast(mask == 1, DType.I32), 1)
    return ops.layer_norm(total, gamma, beta, epsilon=epsilon), cast(counts, DType.I32), total


@rule("com.microsoft.QEmbedLayerNormalization")
def quantized_embed_layer_norm(
    node: Node, ids: Tensor, segment_ids: Tensor | None, *operands: Any, epsilon: float = 1e-12
) -> tuple[Tensor, ...]:
    """After the ids come the five weights, the mask, the weights' scales, and their zero points."""
    quantized = zip(operands[:5], operands[6:11], operands[11:], strict=True)
    weights: list[Any] = [None if parts[0] is None else dequantize(node, *parts) for parts in quantized]
    words, places, segments, gamma, beta = weights
    return embed_layer_norm(node, ids, segment_ids, words, places, segments, gamma, beta, operands[5], epsilon=epsilon)
