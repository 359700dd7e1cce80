"""Elementwise arithmetic. A Python number takes the array's type, which is the compute type."""

from typing import Any

import numpy as np

import ir
from ir.dtype import Array
from runners.errors import ExecutionError
from runners.numpy.erf import erf
from runners.numpy.piecewise import by_elements
from runners.numpy.table import kernel, register_ufuncs

_UFUNCS: dict[type[ir.OpIr], np.ufunc] = {
    ir.AddOpIr: np.add,
    ir.SubOpIr: np.subtract,
    ir.MulOpIr: np.multiply,
    ir.DivOpIr: np.divide,
    ir.MaximumOpIr: np.maximum,
    ir.MinimumOpIr: np.minimum,
    ir.NegOpIr: np.negative,
    ir.AbsOpIr: np.absolute,
    ir.SqrtOpIr: np.sqrt,
    ir.ReciprocalOpIr: np.reciprocal,
    ir.ExpOpIr: np.exp,
    ir.LogOpIr: np.log,
    ir.Log1pOpIr: np.log1p,
    ir.SinOpIr: np.sin,
    ir.CosOpIr: np.cos,
    ir.TanhOpIr: np.tanh,
    ir.FloorOpIr: np.floor,
    ir.CeilOpIr: np.ceil,
    ir.TruncOpIr: np.trunc,
}
register_ufuncs(_UFUNCS)


@kernel(ir.FloorDivOpIr, ir.RemainderOpIr)
def floor_div_or_remainder(op: ir.FloorDivOpIr | ir.RemainderOpIr, lhs: Any, rhs: Any) -> Any:
    if op.out.dtype.is_integer and op.out.size and not np.all(rhs):
        raise ExecutionError("an integer is divided by zero")
    return np.floor_divide(lhs, rhs) if isinstance(op, ir.FloorDivOpIr) else np.remainder(lhs, rhs)


@kernel(ir.PowOpIr)
def power(op: ir.PowOpIr, lhs: Any, rhs: Any) -> Any:
    if op.out.dtype.is_float:
        if isinstance(rhs, float) and rhs == 3:  # As in the tanh form of gelu; a general power is far slower.
            return lhs * lhs * lhs
        return lhs**rhs
    lhs, rhs = np.asarray(lhs, op.out.dtype.numpy), np.asarray(rhs, op.out.dtype.numpy)
    return np.where(rhs < 0, (np.abs(lhs) == 1) * lhs ** (rhs & 1), lhs ** np.maximum(rhs, 0))


@kernel(ir.SignOpIr)
def sign(op: ir.OpIr, x: Array) -> Any:
    return np.subtract(x > 0, x < 0, dtype=x.dtype)


@kernel(ir.RsqrtOpIr)
def rsqrt(op: ir.OpIr, x: Array) -> Any:
    return 1 / np.sqrt(x)


@kernel(ir.RoundOpIr)
def round_to_even(op: ir.RoundOpIr, x: Array) -> Any:
    return np.rint(x) if op.x.dtype.is_float else x.copy()


@kernel(ir.ClampOpIr, in_place=True)
def clamp(op: ir.OpIr, x: Array, low: Any, high: Any, out: Array | None = None) -> Any:
    return np.clip(x, low, high, out=out)


@kernel(ir.ErfOpIr, in_place=True)
def error_function(op: ir.OpIr, x: Array, out: Array | None = None) -> Array:
    return by_elements(lambda piece, result: np.copyto(result, erf(piece)), x, out)
