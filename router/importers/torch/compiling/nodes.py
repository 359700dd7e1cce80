"""Questions about the nodes of a graph of ATen ops."""

import operator
from typing import Any

import torch
from torch.fx import Node

aten = torch.ops.aten

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def value_of(node: Node) -> Any:
    """What the trace knows of its result: a tensor without data, a symbolic number, or a tuple of them."""
    return node.meta.get("val")


def is_tensor(node: object) -> bool:
    return isinstance(node, Node) and isinstance(value_of(node), torch.Tensor)


def is_number(node: Node) -> bool:
    return isinstance(value_of(node), (*SYMBOLIC, int, float))


def is_random(node: Node) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())


def is_write(node: Node) -> bool:
    """Whether it changes one of the graph's inputs. Nothing else is written to."""
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def is_check(node: Any) -> bool:
    return getattr(node.target, "namespace", "") == "aten" and not node.target._schema.returns


def is_view(node: Any) -> bool:
    if node.target is operator.getitem:
        return is_view(node.args[0])
    return getattr(node.target, "is_view", False) or node.target is aten._unsafe_view.default


def views_to(node: Any) -> list[Any]:
    """The node that owns this one's memory, and then each view that leads from there to it."""
    return [*views_to(node.args[0]), node] if is_view(node) else [node]
