"""Ops on bits."""

from router import ops
from router.importers.onnx.arithmetic import binary
from router.importers.onnx.table import Node, direct, rule
from router.importers.rules import Refusal
from router.tensor import Tensor

direct(
    BitwiseAnd=binary(ops.bitwise_and),
    BitwiseNot=ops.bitwise_not,
    BitwiseOr=binary(ops.bitwise_or),
    BitwiseXor=binary(ops.bitwise_xor),
)


@rule("BitShift")
def bit_shift(node: Node, x: Tensor, count: Tensor, *, direction: str) -> Tensor:
    if direction not in ("LEFT", "RIGHT"):
        raise Refusal(f"its direction must be LEFT or RIGHT, not {direction!r}")
    return binary(ops.bitwise_left_shift if direction == "LEFT" else ops.bitwise_right_shift)(x, count)
