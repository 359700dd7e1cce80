"""Attention."""

import ir
from router.emit import emit
from router.tensor import Tensor, TensorLike


def attention(
    query: TensorLike,
    key: TensorLike,
    value: TensorLike,
    mask: TensorLike | None = None,
    attn_bias: TensorLike | None = None,
    *,
    scale: float | None = None,
    softcap: float | None = None,
    is_causal: bool = False,
) -> Tensor:
    """Attention over ``[batch, heads, length, dim]``. Key and value may have a divisor of the query's heads.

    Scores are scaled (by default by ``1 / sqrt(dim)``), capped to ``softcap * tanh(s / softcap)``, added to
    ``attn_bias``, and masked. A query that sees no key gives zeros.

    Unlike in PyTorch, **True in** ``mask`` **hides a key**, and ``is_causal`` **aligns bottom-right**: the last query
    sees every key. A preallocated cache needs ``mask``, since ``is_causal`` would show its empty slots.
    """
    options = ir.AttentionModuleOptions(scale, softcap, is_causal)
    return emit(ir.AttentionOpIr, (query, key, value, mask, attn_bias), options)[0]
