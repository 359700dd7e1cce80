"""Attention, with its projections, masks, caches and rotary embeddings."""

from collections.abc import Sequence

from ir import DType, InvalidOpError
from ir.dim import differ, maximum, same, surely
from router import ops
from router.capturing import require
from router.importers.movement import positions
from router.importers.onnx.attention import heads_first, heads_merged
from router.importers.onnx.microsoft.quantization import integer_to_float
from router.importers.onnx.table import Node, fixed, integer, rule, without
from router.importers.rules import Refusal
from router.shorthands import cast, expand, reshape, wide
from router.tensor import Tensor

_FILTER = -10000.0
_LOWEST = {DType.F16: -65504.0, DType.BF16: -3.38e38}  # Models fill with f32's lowest, which these make infinite.


def _hidden(mask: Tensor, batch: int, keys: int) -> Tensor:
    """Which keys a mask of any of its forms hides, shaped to broadcast against the scores."""
    if mask.ndim in (2, 3):
        return (mask[:, None, None] if mask.ndim == 2 else mask[:, None]) <= 0
    if mask.ndim != 1 or surely(mask.size == 3 * batch + 2):
        raise Refusal(f"a mask of shape {mask.shape} is not supported")
    steps, bounds = positions(mask, keys), cast(mask, DType.I64)[:, None, None, None]
    if same(mask.size, 2 * batch):  # The ends, and then the starts.
        return (steps >= bounds[:batch]) | (steps < bounds[batch:])
    require(mask.size == batch)
    return steps >= bounds


def _attend(
    parts: Sequence[Tensor],
    past: Sequence[Tensor],
    mask: Tensor | None,
    bias: Tensor | None,
    *,
    fill: float,
    scale: float,
    causal: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """The result, and all keys and values. A mask adds ``fill`` to scores, so a row that it hides whole is not zero."""
    query, key, value = parts
    if causal:
        if differ(key.shape[2], query.shape[2]):
            raise Refusal("unidirectional with more or fewer new keys than queries is not supported")
        require(key.shape[2] == query.shape[2])
    if past:
        key, value = ops.concat([past[0], key], 2), ops.concat([past[1], value], 2)
    if mask is not None:
        hidden = _hidden(mask, query.shape[0], key.shape[2])
        penalty = cast(hidden, query.dtype) * max(fill, _LOWEST.get(query.dtype, fill))
        bias = penalty if bias is None else bias + penalty
    y = ops.attention(query, key, value, None, bias, scale=scale or None, is_causal=bool(causal))
    return heads_merged(y), key, value


def _self_attention(
    packed: Tensor,
    widths: Sequence[int],
    mask: Tensor | None,
    past: Tensor | None,
    bias: Tensor | None,
    *,
    heads: int,
    fill: float,
    scale: float,
    causal: int,
) -> tuple[Tensor, Tensor | None]:
    parts = [heads_first(part, heads) for part in ops.split(packed, list(widths) or [packed.shape[2] // 3] * 3, 2)]
    cache = () if past is None else (past[0], past[1])
    y, key, value = _attend(parts, cache, mask, bias, fill=fill, scale=scale, causal=causal)
    return y, ops.stack([key, value]) if same(key.shape, value.shape) else None


@rule("com.microsoft.Attention")
def attention(
    node: Node,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_sequence_length: Tensor | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = _FILTER,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Sequence[int] = (),
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> tuple[Tensor | None, ...]:
    without(
        do_rotary=do_rotary,
        past_present_share_buffer=past_present_share_buffer,
        past_sequence_length=past_sequence_length,
    )
    return _self_attention(
        ops.linear(x, weights, bias),
        qkv_hidden_sizes,
        mask,
        past,
        attention_bias,
        heads=num_heads,
        fill=mask_filter_value,
        scale=scale,
        causal=unidirectional,
    )


@rule("com.microsoft.QAttention")
def quantized_attention(
    node: Node,
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask: Tensor | None = None,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    past: Tensor | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = _FILTER,
    past_present_share_buffer: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> tuple[Tensor | None, ...]:
    without(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    packed = integer_to_float(node, x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    return _self_attention(
        packed, (), mask, past, None, heads=num_heads, fill=mask_filter_value, scale=scale, causal=unidirectional
    )


@rule("com.microsoft.MultiHeadAttention")
def multi_head_attention(
    node: Node,
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_sequence_length: Tensor | None = None,
    cache_indirection: Tensor | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = _FILTER,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> tuple[Tensor, ...]:
    without(past_sequence_length=past_sequence_length, cache_indirection=cache_indirection)
    if key is None or value is None:
        raise Refusal("packed queries, keys and values are not supported")
    parts = [query, key, value]
    if bias is not None:  # Keys and values that are split into heads have theirs already.
        width = query.shape[2]
        biases = bias[:width], bias[width : 2 * width], bias[2 * width :]
        parts = [part + own if part.ndim == 3 else part for part, own in zip(parts, biases, strict=True)]
    parts, cache = [heads_first(part, num_heads) for part in parts], _cache(past_key, past_value)
    return _attend(parts, cache, mask, attention_bias, fill=mask_filter_value, scale=scale, causal=unidirectional)


def _cache(key: Tensor | None, value: Tensor | None) -> list[Tensor]:
    if (key is None) != (value is None):
        raise InvalidOpError("it needs both past_key and past_value, or neither")
    return [part for part in (key, value) if part is not None]


def _rotated(x: Tensor, places: Tensor, cos: Tensor, sin: Tensor, interleaved: int) -> Tensor:
    """Turns pairs of the first features of ``[batch, heads, length, features]`` by the angles of their positions."""
    cos, sin = (wide(ops.embedding(table, places))[:, None] for table in (cos, sin))
    pairs = cos.shape[3]
    front = wide(x[..., : 2 * pairs])
    a, b = (front[..., ::2], front[..., 1::2]) if interleaved else (front[..., :pairs], front[..., pairs:])
    turned = [a * cos - b * sin, b * cos + a * sin]
    front = cast(reshape(ops.stack(turned, 4), front.shape) if interleaved else ops.concat(turned, 3), x.dtype)
    return front if same(front.shape, x.shape) else ops.concat([front, x[..., 2 * pairs :]], 3)


@rule("com.microsoft.RotaryEmbedding")
def rotary_embedding(
    node: Node,
    x: Tensor,
    position_ids: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Tensor:
    without(is_packed_batching=is_packed_batching, scale=scale != 1)
    if rotary_embedding_dim:
        cos, sin = cos[:, : rotary_embedding_dim // 2], sin[:, : rotary_embedding_dim // 2]
    heads = heads_first(x, num_heads or x.shape[-1] // (2 * fixed(cos.shape[1], "number of angles")))
    if position_ids.ndim < 2:  # The first position alone.
        position_ids = reshape(position_ids, (1, 1)) + positions(x, heads.shape[2])
    y = _rotated(heads, position_ids, cos, sin, interleaved)
    return y if x.ndim == 4 else heads_merged(y)


@rule("com.microsoft.GroupQueryAttention")
def group_query_attention(
    node: Node,
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    last_positions: Tensor,
    total_length: Tensor,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    position_ids: Tensor | None = None,
    attention_bias: Tensor | None = None,
    head_sink: Tensor | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    do_rotary: int = 0,
    local_window_size: int = -1,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
) -> tuple[Tensor, ...]:
    """Each row's new keys go into its cache so that they end at its last position, or else start at 0."""
    without(position_ids=position_ids, attention_bias=attention_bias, head_sink=head_sink)
    without(smooth_softmax=smooth_softmax > 0)
    counts = [num_heads, kv_num_heads, kv_num_heads]
    if key is None or value is None:
        query, key, value = ops.split(heads_first(query, sum(counts)), counts, 1)
    else:
        query, key, value = map(heads_first, (query, key, value), counts)
    batch, _, length, _ = query.shape
    last = cast(reshape(last_positions, (batch, 1)), DType.I64)
    places = ops.clamp(last + 1 - length, 0, None) + positions(query, length)
    if do_rotary:
        if cos is None or sin is None:
            raise InvalidOpError("do_rotary needs cos_cache and sin_cache")
        query, key = (_rotated(part, places, cos, sin, rotary_interleaved) for part in (query, key))
    total = integer(total_length, "total_sequence_length")
    cache = _cache(past_key, past_value) or [key[:, :, :0], value[:, :, :0]]
    key, value = (_written(old, new, places, total) for old, new in zip(cache, (key, value), strict=True))
    distances = ops.minimum(places, last)[:, None, :, None] - positions(key, key.shape[2])
    hidden = distances < 0 if local_window_size < 0 else (distances < 0) | (distances >= local_window_size)
    y = ops.attention(query, key, value, hidden, scale=scale or None, softcap=softcap or None)
    return heads_merged(y), key, value


def _written(cache: Tensor, new: Tensor, places: Tensor, total: int) -> Tensor:
    """The cache, grown to at least ``total`` positions, with ``new`` at ``places``."""
    grown = ops.pad(cache, [(0, 0), (0, 0), (0, maximum(total - cache.shape[2], 0)), (0, 0)])
    return ops.scatter(grown, 2, expand(places[:, None, :, None], new.shape), new)
