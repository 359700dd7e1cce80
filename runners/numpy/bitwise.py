"""Ops on bits."""

import numpy as np

import ir
from runners.numpy.table import register_ufuncs

_UFUNCS: dict[type[ir.OpIr], np.ufunc] = {
    ir.BitwiseAndOpIr: np.bitwise_and,
    ir.BitwiseOrOpIr: np.bitwise_or,
    ir.BitwiseXorOpIr: np.bitwise_xor,
    ir.BitwiseNotOpIr: np.bitwise_not,
    ir.BitwiseLeftShiftOpIr: np.bitwise_left_shift,
    ir.BitwiseRightShiftOpIr: np.bitwise_right_shift,
}
register_ufuncs(_UFUNCS)
