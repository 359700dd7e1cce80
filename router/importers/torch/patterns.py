"""Finds an op that a model or PyTorch has spelled out as several, and puts the op in their place."""

import math
from typing import Any

import torch
from torch.fx import Graph, Node

aten = torch.ops.aten

_X = object()
_CUBIC = (aten.add.Tensor, _X, (aten.mul.Tensor, (aten.pow.Tensor_Scalar, _X, 3), 0.044715))
_TANH = (aten.tanh.default, (aten.mul.Tensor, _CUBIC, math.sqrt(2 / math.pi)))
_GELU = (aten.mul.Tensor, (aten.mul.Tensor, _X, 0.5), (aten.add.Tensor, _TANH, 1))


def restore_gelus(graph: Graph) -> None:
    """The tanh form, as GPT-2 and others write it."""
    for node in graph.nodes:
        found: set[Any] = set()
        if _matches(node, _GELU, found) and len(found) == 1 and (x := found.pop()).meta["val"].is_floating_point():
            node.target, node.args, node.kwargs = aten.gelu.default, (x,), {"approximate": "tanh"}


def restore_linears(graph: Graph) -> None:
    """PyTorch flattens a linear layer's input to a matrix. The views would keep the next op from fusing with it."""
    for product in graph.nodes:
        if product.target not in (aten.mm.default, aten.addmm.default) or product.kwargs or len(product.users) != 1:
            continue
        (*bias, rows, matrix), (out,) = product.args, product.users
        if (
            {rows.target, out.target} <= {aten.view.default, aten._unsafe_view.default}
            and matrix.target is aten.permute.default
            and list(matrix.args[1]) == [1, 0]
            and all(one.meta["val"].ndim == 1 for one in bias)
            and _shape(out) == [*_shape(rows.args[0])[:-1], _shape(product)[-1]]
            and _shape(rows.args[0])[-1:] == _shape(rows)[-1:]
        ):
            out.target, out.args = aten.linear.default, (rows.args[0], matrix.args[0], *bias)
            out.meta = product.meta | {"val": out.meta["val"]}


def _shape(node: Node) -> list[str]:
    """As text, since to compare symbolic sizes would add guards."""
    return list(map(str, node.meta["val"].shape))


def restore_masks(graph: Graph) -> None:
    """PyTorch gives its attention kernel a bias of 0 and -inf in place of a mask. Ours skips what a mask hides."""
    kernel = aten._scaled_dot_product_flash_attention_for_cpu.default
    for node in graph.find_nodes(op="call_function", target=kernel):
        bias: Any = node.kwargs.get("attn_mask")
        gives_only_values = all(user.args[1] == 0 or not user.users for user in node.users)  # Or PyTorch runs it.
        if gives_only_values and getattr(bias, "target", None) is aten.where.self:
            mask, *values = bias.args
            if [one.target is aten.scalar_tensor.default and one.args for one in values] == [(0,), (-math.inf,)]:
                node.update_kwarg("attn_mask", mask)


def _matches(value: Any, pattern: Any, found: set[Any]) -> bool:
    """Whether ``value`` matches. The nodes that match ``_X`` are added to ``found``."""
    if pattern is _X:
        found.add(value)
        return isinstance(value, Node)
    if not isinstance(pattern, tuple):
        return isinstance(value, int | float) and value == pattern
    target, *operands = pattern
    if not isinstance(value, Node) or value.target is not target or value.kwargs or len(value.args) != len(operands):
        return False
    return all(_matches(argument, operand, found) for argument, operand in zip(value.args, operands, strict=True))
