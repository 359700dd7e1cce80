"""Attention, and the fused kernels that eager PyTorch picks for it."""

import math
from typing import Any

from ir import DType
from ir.dim import maximum, same
from router import ops
from router.gradients.transform import vjp
from router.importers.rules import Refusal
from router.importers.torch.table import Call, Expected, arange, cast, rule
from router.shorthands import expand, reshape
from router.tensor import Tensor

_KERNELS = [
    f"_scaled_dot_product_{kind}"
    for kind in ("flash_attention_for_cpu", "flash_attention", "efficient_attention", "cudnn_attention")
]
_ALIGNED_AT_THE_END = ("_scaled_dot_product_flash_attention.", "_scaled_dot_product_flash_attention_backward.")


@rule("scaled_dot_product_attention")
def _attention(
    call: Call,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout: float,
    is_causal: bool,
    scale: float | None,
    grouped: bool,
) -> Tensor:
    if dropout:
        raise Refusal("it drops attention weights at random; call module.eval() first, and pass dropout_p=0 then")
    *batch, heads = call.shape[:-2] or (1,)

    def four_axes(x: Tensor, heads: int | None = None) -> Tensor:
        x = reshape(x, (1,) * (max(len(batch), 1) + 3 - x.ndim) + x.shape)
        if heads is None and len(batch) < 2:
            return x
        x = expand(x, (*(batch or [1]), x.shape[-3] if heads is None else heads, *x.shape[-2:]))
        return reshape(x, (math.prod(batch), *x.shape[-3:]))

    key_heads = maximum(*((1, 1, *one.shape)[-3] for one in (key, value)))
    query = four_axes(cast(query, call.dtype), heads)
    key, value = (four_axes(cast(one, call.dtype), key_heads) for one in (key, value))
    masked = bias = None
    if mask is not None and mask.dtype is DType.BOOL:
        masked = four_axes(ops.logical_not(mask))
    elif mask is not None:
        bias = four_axes(cast(mask, call.dtype))
    queries, keys = query.shape[2], key.shape[2]
    is_causal = is_causal and not same((queries, keys), (1, 1))
    # PyTorch aligns the first query with the first key. We align the last ones, as does its flash kernel for CUDA.
    if is_causal and not same(queries, keys) and not call.name.startswith(_ALIGNED_AT_THE_END):
        later = arange(keys) > arange(queries)[:, None]
        masked, is_causal = later if masked is None else masked | later, False
    return reshape(ops.attention(query, key, value, masked, bias, scale=scale, is_causal=is_causal), call.shape)


def _options(call: Call, arguments: tuple[Any, ...]) -> tuple[Tensor | None, tuple[Any, ...]]:
    """A kernel's mask, and the arguments that ``_attention`` takes after it. Each kernel has them in its own order."""
    named = dict(zip(reversed([one.name for one in call.op._schema.arguments]), reversed(arguments), strict=False))
    mask = named.get("attn_mask", named.get("attn_bias"))
    return mask, (named["dropout_p"], named["is_causal"], named["scale"], True)


@rule(" ".join(f"{kernel}.default" for kernel in _KERNELS))
def _kernel(call: Call, query: Tensor, key: Tensor, value: Tensor, *rest: Any) -> tuple[Tensor]:
    mask, options = _options(call, rest)
    return (_attention(call, query, key, value, mask, *options),)


@rule(" ".join(f"{kernel}_backward" for kernel in _KERNELS))
def _kernel_backward(call: Call, grad: Tensor, query: Tensor, key: Tensor, value: Tensor, *rest: Any) -> Any:
    """It computes the scores again, so it needs nothing that the kernel saved."""
    (mask, options), forward = _options(call, rest), Call(call.op, Expected.like(grad))

    def attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = mask) -> Tensor:
        return _attention(forward, query, key, value, mask, *options)

    biases = [mask] if mask is not None and mask.dtype.is_float else []
    return tuple(vjp(attend, [query, key, value, *biases], grad))
