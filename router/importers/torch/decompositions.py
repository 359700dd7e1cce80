"""Decompositions that PyTorch lacks, or has with other values or gradients than the op's.

Each takes the arguments of its op's schema.
Under ``torch.compile``, the two fused ops come from ``nn.MultiheadAttention`` and ``nn.TransformerEncoderLayer``.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from router.importers.torch.recurrent import LAYERS

aten = torch.ops.aten

_KEY_PADDING = 1
_NONE, _MEAN = 0, 1


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    """Any element of ``mask`` that is not zero hides a key."""
    query, key, value = (
        functional.linear(x, in_weight, in_bias).view(*x.shape[:2], 3, heads, -1)[:, :, part].transpose(1, 2)
        for part, x in enumerate((query, key, value))
    )
    if mask is not None:
        mask = mask[:, None, None].bool() if mask_type == _KEY_PADDING else mask.bool()
    weights = None
    if need_weights:
        scores = query @ key.mT * (width // heads) ** -0.5
        weights = (scores if mask is None else scores.masked_fill(mask, -torch.inf)).softmax(-1)
        mixed, weights = weights @ value, weights.mean(1) if average else weights
    else:
        mixed = functional.scaled_dot_product_attention(query, key, value, None if mask is None else ~mask)
    return functional.linear(mixed.transpose(1, 2).flatten(2), out_weight, out_bias), weights


def _encoder_layer(x: Tensor, width: int, heads: int, *rest: Any) -> Tensor:
    projections, (use_gelu, norm_first, eps), norms, dense = rest[:4], rest[4:7], rest[7:11], rest[11:15]
    mask, mask_type = (*rest[15:], None, None)[:2]

    def attend(x: Tensor) -> Tensor:
        in_weight, in_bias, out_weight, out_bias = projections
        return _attention(
            x, x, x, width, heads, in_weight, in_bias, out_weight, out_bias, mask, False, False, mask_type
        )[0]

    def feed_forward(x: Tensor) -> Tensor:
        hidden = functional.linear(x, dense[0], dense[1])
        return functional.linear(functional.gelu(hidden) if use_gelu else hidden.relu(), dense[2], dense[3])

    for block, (gamma, beta) in ((attend, norms[:2]), (feed_forward, norms[2:])):
        if norm_first:
            x = x + block(functional.layer_norm(x, (width,), gamma, beta, eps))
        else:
            x = functional.layer_norm(x + block(x), (width,), gamma, beta, eps)
    return x


def _multilabel_margin(x: Tensor, target: Tensor, reduction: int = _MEAN) -> Tensor:
    """A row of ``target`` lists classes up to its first -1."""
    rows, labels = (one if one.ndim == 2 else one.reshape(1, -1) for one in (_at_least_f32(x), target))
    listed = (labels < 0).cumsum(1) == 0
    labels = labels.masked_fill(~listed, 0)
    is_target = ((labels[..., None] == torch.arange(rows.shape[1], device=x.device)) & listed[..., None]).any(1)
    hinges = (1 - rows.gather(1, labels)[..., None] + rows[:, None]).relu()
    losses = hinges.masked_fill(~listed[..., None] | is_target[:, None], 0).sum(1).mean(1)
    return _reduced(losses.reshape(x.shape[:-1]), reduction).to(x.dtype)


def _at_least_f32(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _reduced(losses: Tensor, reduction: int) -> Tensor:
    return losses if reduction == _NONE else losses.mean() if reduction == _MEAN else losses.sum()


DECOMPOSITIONS: dict[Any, Any] = {
    aten.multilabel_margin_loss.default: _multilabel_margin,
    **{getattr(aten, name).input: layers for name, layers in LAYERS.items()},
    aten._native_multi_head_attention.default: _attention,
    aten._transformer_encoder_layer_fwd.default: _encoder_layer,
}
