"""Ops on bits."""

from typing import Any

import torch
from torch import Tensor

import ir
from ir.ops.bitwise import Shift
from runners.torch.arithmetic import binary, operands
from runners.torch.table import kernel, plain

kernel(ir.BitwiseAndOpIr)(binary(torch.bitwise_and))
kernel(ir.BitwiseOrOpIr)(binary(torch.bitwise_or))
kernel(ir.BitwiseXorOpIr)(binary(torch.bitwise_xor))
kernel(ir.BitwiseNotOpIr)(plain(torch.bitwise_not))


@kernel(ir.BitwiseLeftShiftOpIr, ir.BitwiseRightShiftOpIr)
def shift(op: Shift, lhs: Any, rhs: Any) -> Tensor:
    """Compiled code leaves a count outside the width undefined. That is done as the longest shift, and one more."""
    x, count = operands(lhs, rhs)
    move = torch.bitwise_left_shift if isinstance(op, ir.BitwiseLeftShiftOpIr) else torch.bitwise_right_shift
    is_outside = (count < 0) | (count >= op.width)
    return move(move(x, count.masked_fill(is_outside, op.width - 1)), is_outside.to(x.dtype))
