"""Circular and hyperbolic functions, and their inverses."""

import numpy as np

import ir
from runners.numpy.table import register_ufuncs

_UFUNCS: dict[type[ir.OpIr], np.ufunc] = {
    ir.TanOpIr: np.tan,
    ir.AsinOpIr: np.arcsin,
    ir.AcosOpIr: np.arccos,
    ir.AtanOpIr: np.arctan,
    ir.SinhOpIr: np.sinh,
    ir.CoshOpIr: np.cosh,
    ir.AsinhOpIr: np.arcsinh,
    ir.AcoshOpIr: np.arccosh,
    ir.AtanhOpIr: np.arctanh,
    ir.Atan2OpIr: np.arctan2,
    ir.HypotOpIr: np.hypot,
}
register_ufuncs(_UFUNCS)
