"""The table of gradient rules.

A rule takes the op, the gradient of its output, the output, and then its operands as a kernel would. It gives a
gradient for each operand; any that nobody needs is removed afterwards. A gradient may have the shape that its operand
was broadcast to. An op with several outputs gets a list of gradients, and a list of outputs.

An op without a rule is differentiated through its decomposition.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import attrs

import ir
from ir.op import OP_CLASSES, OpIr
from ir.tensor import Shape
from router import ops
from router.tensor import Tensor

F = TypeVar("F", bound=Callable[..., Any])


@attrs.frozen
class Rule:
    function: Callable[..., Any]
    widen: bool


RULES: dict[type[OpIr], Rule] = {}

FLAT = frozenset(
    {
        *(ir.SignOpIr, ir.FloorOpIr, ir.CeilOpIr, ir.RoundOpIr, ir.FloorDivOpIr),
        *(ir.ZerosLikeOpIr, ir.OnesLikeOpIr, ir.FullLikeOpIr, ir.StopGradientOpIr),
    }
)
"""Ops from floats to floats whose gradient is zero."""


def rule(*families: type[OpIr], widen: bool = False) -> Callable[[F], F]:
    """Registers a rule for these ops, or for all ops in these families.

    Args:
        widen: The rule takes several steps, so do it in f32 for f16 and bf16, and round once.
    """

    def register(function: F) -> F:
        members = [op_class for op_class in OP_CLASSES.values() if issubclass(op_class, families)]
        RULES.update(dict.fromkeys(members, Rule(function, widen)))
        return function

    return register


def zeros(like: Tensor) -> Tensor:
    """Unlike ``zeros_like``, this does not keep the value of ``like`` alive."""
    return like.client.zeros(like.shape, like.dtype)


def fitted(x: Tensor, shape: Shape) -> Tensor:
    """``x`` cut, or padded with zeros, at the end of each axis."""
    x = x[tuple(map(slice, shape))]
    padding = [(0, wanted - size) for wanted, size in zip(shape, x.shape, strict=True)]
    return x if x.shape == shape else ops.pad(x, padding)


def sibling(op: OpIr, suffix: str) -> type[OpIr]:
    """The op of the same family and rank whose name goes on with ``suffix``."""
    return OP_CLASSES[f"{op.name}_{suffix}"]
