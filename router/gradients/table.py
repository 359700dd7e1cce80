"""The table of gradient rules. An op without a rule is differentiated through its decomposition."""

from collections.abc import Callable

import ir
from ir.dim import same
from ir.op import OP_CLASSES, OpIr
from ir.rules import F, RuleTable
from ir.tensor import Shape
from router import ops
from router.tensor import Tensor

GRADIENT_RULES = RuleTable("gradient rule")
WIDENS: dict[type[OpIr], bool] = {}
"""For each op with a rule, whether that computes half precision in f32."""

ZERO_GRADIENT = frozenset(
    {
        *(ir.SignOpIr, ir.FloorOpIr, ir.CeilOpIr, ir.TruncOpIr, ir.RoundOpIr, ir.FloorDivOpIr),
        *(ir.ZerosLikeOpIr, ir.OnesLikeOpIr, ir.FullLikeOpIr, ir.StopGradientOpIr),
    }
)
"""Ops from floats to floats whose gradient is zero."""


def gradient_rule(*op_classes: type[OpIr], widen: bool = False) -> Callable[[F], F]:
    """A decorator that registers the vector-Jacobian product of these ops.

    The function takes the op, the gradient of its output, the output, and then its inputs as a kernel does, but as
    tensors. An op with several outputs gets a list of gradients and a list of outputs. It returns a gradient for each
    input field, or None for zero. A gradient may have a shape that its input broadcasts to, and is then summed.

    Args:
        widen: For f16 and bf16, run the rule in f32 and round once. Use it for a rule of several steps.
    """
    members = GRADIENT_RULES.members(op_classes)

    def decorator(function: F) -> F:
        GRADIENT_RULES.register(*members)(function)
        WIDENS.update(dict.fromkeys(members, widen))
        return function

    return decorator


def zeros(like: Tensor) -> Tensor:
    """Unlike ``zeros_like``, this does not keep the value of ``like`` alive."""
    return like.client.zeros(like.shape, like.dtype)


def pad_or_crop(x: Tensor, shape: Shape) -> Tensor:
    """``x`` cropped, or padded with zeros, at the end of each axis."""
    x = x[tuple(slice(None if same(size, wanted) else wanted) for size, wanted in zip(x.shape, shape, strict=True))]
    padding = [(0, wanted - size) for wanted, size in zip(shape, x.shape, strict=True)]
    return x if same(x.shape, shape) else ops.pad(x, padding)


def sibling(op: OpIr, suffix: str) -> type[OpIr]:
    """The op of the same family and rank whose name adds ``suffix``."""
    return OP_CLASSES[f"{op.name}_{suffix}"]
