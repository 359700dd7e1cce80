"""Attention. What this rule refuses, such as a sliding window, is imported from the op's function body."""

from ir import DType
from ir.dim import same, surely
from router import ops
from router.capturing import require
from router.importers.onnx.table import Node, recorder, rule
from router.importers.rules import Refusal
from router.shorthands import permute, reshape
from router.tensor import Tensor


def heads_first(x: Tensor, heads: int) -> Tensor:
    if x.ndim == 4:
        return x
    return permute(reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), (0, 2, 1, 3))


def heads_merged(x: Tensor) -> Tensor:
    return ops.flatten(permute(x, (0, 2, 1, 3)), 2)


@rule("Attention")
def attention(
    node: Node,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    q_num_heads: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
) -> tuple[Tensor, ...]:
    if value.dtype is not query.dtype or (attn_mask is not None and attn_mask.dtype not in (DType.BOOL, query.dtype)):
        raise Refusal("its operands differ in dtype")
    queries = heads_first(query, q_num_heads)
    key, value = heads_first(key, kv_num_heads), heads_first(value, kv_num_heads)
    past = 0
    if past_key is not None and past_value is not None:
        past, key, value = past_key.shape[2], ops.concat([past_key, key], 2), ops.concat([past_value, value], 2)
    length, keys = queries.shape[2], key.shape[2]

    mask = bias = None
    if attn_mask is not None:
        if surely(attn_mask.shape[-1] != keys):
            raise Refusal("its mask is shorter than its keys")
        require(attn_mask.shape[-1] == keys)
        mask, bias = (~attn_mask, None) if attn_mask.dtype is DType.BOOL else (None, attn_mask)
    aligned = same(past + length, keys)  # ONNX counts from the past's end, and we from the last key.
    if is_causal and not aligned:
        future = recorder().arange(keys) > recorder().arange(past, past + length)[:, None]
        mask = future if mask is None else mask | future
    causal = bool(is_causal) and aligned
    y = ops.attention(queries, key, value, mask, bias, scale=scale, softcap=softcap or None, is_causal=causal)
    return y if query.ndim == 4 else heads_merged(y), key, value
