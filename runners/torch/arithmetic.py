"""Elementwise arithmetic. A number is applied in the compute type."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import ir
from ir.ops.elementwise import Binary
from runners.kernels import KernelFunction
from runners.torch.arrays import OUR_DTYPES, as_tensor, rounded
from runners.torch.faults import fail_if
from runners.torch.table import kernel, plain


def operands(lhs: Any, rhs: Any) -> tuple[Tensor, Tensor]:
    tensor = lhs if isinstance(lhs, Tensor) else rhs
    dtype, device = OUR_DTYPES[tensor.dtype], tensor.device
    return as_tensor(lhs, dtype, device), as_tensor(rhs, dtype, device)


def binary(function: Callable[..., Tensor]) -> KernelFunction:
    return lambda op, lhs, rhs, **out: function(*operands(lhs, rhs), **out)


def _with_number(function: Callable[..., Tensor], op: Binary, lhs: Any, rhs: Any, **out: Tensor) -> Tensor:
    """A float on the right is left a number. PyTorch passes that to its kernel, with no tensor to fill and read."""
    if isinstance(rhs, Tensor) or not op.out.dtype.is_float:
        return function(*operands(lhs, rhs), **out)
    return function(lhs, rounded(rhs, op.out.dtype.compute), **out)


def _commutative(function: Callable[..., Tensor]) -> KernelFunction:
    def run(op: Binary, lhs: Any, rhs: Any, **out: Tensor) -> Tensor:
        return _with_number(function, op, *((lhs, rhs) if isinstance(lhs, Tensor) else (rhs, lhs)), **out)

    return run


def _div(op: ir.DivOpIr, lhs: Any, rhs: Any, **out: Any) -> Tensor:
    """Given a number, CUDA multiplies by its reciprocal in f32, which only a half-precision result can afford."""
    if isinstance(lhs, Tensor) and OUR_DTYPES[lhs.dtype].is_half:
        return _with_number(torch.div, op, lhs, rhs, **out)
    return torch.div(*operands(lhs, rhs), **out)


_KERNELS: dict[type[ir.OpIr], KernelFunction] = {
    ir.AddOpIr: _commutative(torch.add),
    ir.SubOpIr: functools.partial(_with_number, torch.sub),
    ir.MulOpIr: _commutative(torch.mul),
    ir.DivOpIr: _div,
    ir.MaximumOpIr: binary(torch.maximum),
    ir.MinimumOpIr: binary(torch.minimum),
    ir.NegOpIr: plain(torch.neg),
    ir.AbsOpIr: plain(torch.abs),
    ir.SignOpIr: plain(torch.sign),
    ir.SqrtOpIr: plain(torch.sqrt),
    ir.RsqrtOpIr: plain(torch.rsqrt),
    ir.ReciprocalOpIr: plain(torch.reciprocal),
    ir.ExpOpIr: plain(torch.exp),
    ir.LogOpIr: plain(torch.log),
    ir.Log1pOpIr: plain(torch.log1p),
    ir.ErfOpIr: plain(torch.erf),
    ir.SinOpIr: plain(torch.sin),
    ir.CosOpIr: plain(torch.cos),
    ir.TanhOpIr: plain(torch.tanh),
    ir.FloorOpIr: plain(torch.floor),
    ir.CeilOpIr: plain(torch.ceil),
    ir.TruncOpIr: plain(torch.trunc),
    ir.RoundOpIr: plain(torch.round),
}
for _op_class, _kernel in _KERNELS.items():
    kernel(_op_class, in_place=True)(_kernel)


@kernel(ir.FloorDivOpIr, ir.RemainderOpIr)
def floor_div_or_remainder(op: ir.FloorDivOpIr | ir.RemainderOpIr, lhs: Any, rhs: Any) -> Tensor:
    may_trap = isinstance(rhs, Tensor) or rhs in (0, -1)
    lhs, rhs = operands(lhs, rhs)
    divide = torch.floor_divide if isinstance(op, ir.FloorDivOpIr) else torch.remainder
    if op.out.dtype.is_float or not (may_trap and op.out.size):
        return divide(lhs, rhs)
    fail_if(op, rhs == 0, rhs, "an integer is divided by zero")
    negates = rhs.long() == -1  # The smallest integer divided by -1 overflows, which can trap.
    out = divide(lhs, rhs.masked_fill(negates | (rhs == 0), 1))
    return torch.where(negates, -out, out)


@kernel(ir.PowOpIr)
def power(op: ir.PowOpIr, lhs: Any, rhs: Any) -> Tensor:
    if isinstance(rhs, float):  # PyTorch has fast paths for the usual exponents.
        return torch.pow(lhs, rounded(rhs, op.out.dtype.compute))
    return torch.pow(*operands(lhs, rhs))


@kernel(ir.ClampOpIr)
def clamp(op: ir.ClampOpIr, x: Tensor, low: Any, high: Any) -> Tensor:
    bounds = [None if bound is None else as_tensor(bound, OUR_DTYPES[x.dtype], x.device) for bound in (low, high)]
    return x.clamp(bounds[0], bounds[1])
