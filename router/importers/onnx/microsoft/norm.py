"""Normalisations, with the sums before them."""

from ir import DType
from router import ops
from router.importers.movement import positions
from router.importers.onnx.norm import rms_norm
from router.importers.onnx.table import Node, recorder, rule
from router.importers.rules import Refusal
from router.shorthands import cast
from router.tensor import Tensor

rule("SimplifiedLayerNormalization")(rms_norm)


def _sum(node: Node, x: Tensor, skip: Tensor, bias: Tensor | None) -> Tensor:
    if node.wants(1) or node.wants(2):
        raise Refusal("the outputs mean and inv_std_var are not supported")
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
) -> tuple[Tensor | None, ...]:
    total = _sum(node, x, skip, bias)
    return ops.layer_norm(total, gamma, beta, epsilon=epsilon), None, None, total


@rule("com.microsoft.SkipSimplifiedLayerNormalization")
def skip_rms_norm(
    node: Node, x: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> tuple[Tensor | None, ...]:
    total = _sum(node, x, skip, bias)
    return rms_norm(node, total, gamma, epsilon=epsilon), None, None, total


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
