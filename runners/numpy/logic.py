"""Comparisons, logic and ``where``."""

from typing import Any

import numpy as np

import ir
from ir.dtype import Array
from runners.numpy.table import kernel, register_ufuncs

_UFUNCS: dict[type[ir.OpIr], np.ufunc] = {
    ir.EqualOpIr: np.equal,
    ir.NotEqualOpIr: np.not_equal,
    ir.LessOpIr: np.less,
    ir.LessEqualOpIr: np.less_equal,
    ir.GreaterOpIr: np.greater,
    ir.GreaterEqualOpIr: np.greater_equal,
    ir.LogicalAndOpIr: np.logical_and,
    ir.LogicalOrOpIr: np.logical_or,
    ir.LogicalXorOpIr: np.logical_xor,
    ir.LogicalNotOpIr: np.logical_not,
    ir.IsnanOpIr: np.isnan,
    ir.IsinfOpIr: np.isinf,
}
register_ufuncs(_UFUNCS)


@kernel(ir.WhereOpIr, widen=False)
def where(op: ir.WhereOpIr, condition: Array, lhs: Any, rhs: Any) -> Array:
    return np.where(condition, np.asarray(lhs, op.out.dtype.numpy), np.asarray(rhs, op.out.dtype.numpy))
