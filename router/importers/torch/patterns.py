"""Replaces the tanh form of GELU, which GPT-2 and others write as several ops, with the one op."""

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
    for node in graph.nodes:
        found: set[Any] = set()
        if _matches(node, _GELU, found) and len(found) == 1 and (x := found.pop()).meta["val"].is_floating_point():
            node.target, node.args, node.kwargs = aten.gelu.default, (x,), {"approximate": "tanh"}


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
