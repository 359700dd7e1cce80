"""Changes to a trace, where Inductor's code for it would not give the results of PyTorch's own kernels."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

aten = torch.ops.aten

OPTIONS = {
    "emulate_precision_casts": True,  # Or a fused kernel would skip the rounding of each op, and of an explicit cast.
    "eager_numerics.division_rounding": True,
    "pattern_matcher": False,  # Some of its rewrites change results: one drops a cast that is undone at once.
}


def _truncated_remainder(lhs: Tensor, rhs: Tensor) -> tuple[Tensor, Tensor]:
    """The exact remainder towards zero, and where flooring differs from that."""
    rest = torch.fmod(lhs, rhs)
    return rest, (rest != 0) & ((rhs < 0) != (rest < 0))


def _remainder(lhs: Tensor, rhs: Tensor) -> Any:
    """Inductor floors the rounded quotient, here and in ``floor_divide``, and so takes ``1 // 0.1`` for 10."""
    if not lhs.is_floating_point():
        return NotImplemented
    rest, differs = _truncated_remainder(lhs, rhs)
    return torch.where(differs, rest + rhs, rest)


def _floor_divide(lhs: Tensor, rhs: Tensor) -> Any:
    if not lhs.is_floating_point():
        return NotImplemented
    rest, differs = _truncated_remainder(lhs, rhs)
    return torch.where(rhs == 0, lhs / rhs, ((lhs - rest) / rhs - differs.to(lhs.dtype)).round())


def _div(lhs: Tensor, rhs: Tensor | float) -> Any:
    """On a GPU it multiplies by a constant's reciprocal, which in f32 makes ``41 / 41`` less than 1."""
    if lhs.dtype is not torch.float32 or not isinstance(rhs, Tensor) or rhs.ndim or rhs.dtype is not lhs.dtype:
        return NotImplemented
    return (lhs.double() / rhs.double()).float()


def _erf(x: Tensor) -> Any:
    """Its C++ has an absolute error of 1e-7, and so is far off near zero."""
    if not x.is_cpu or x.dtype is not torch.float32:
        return NotImplemented
    series = 2 / math.sqrt(math.pi) * x * (1 - x * x * (1 / 3 - x * x / 10))
    return torch.where(x.abs() < 0.1, series, 1 - torch.erfc(x))


def _atanh(x: Tensor) -> Any:
    """Its C++ takes the logarithm of a ratio, which near zero is rounded to 1."""
    return (x.log1p() - (-x).log1p()) * 0.5 if x.is_cpu else NotImplemented


def _acosh(x: Tensor) -> Any:
    """Its C++ overflows where the square of ``x`` does."""
    if not x.is_cpu:
        return NotImplemented
    return torch.where(x > 1e18, x.log() + math.log(2), (x - 1 + (x - 1).sqrt() * (x + 1).sqrt()).log1p())


@torch.library.custom_op("opstream::wrapping_mul", mutates_args=())
def _wrapping_mul(lhs: Tensor, rhs: Tensor) -> Tensor:
    return (lhs * rhs).contiguous()


_wrapping_mul.register_fake(lambda lhs, rhs: lhs.new_empty((lhs + rhs).shape))


def _mul(lhs: Tensor, rhs: Tensor | float) -> Any:
    """Signed overflow is undefined in C++, and hashes rely on it. A small number is only our own index arithmetic."""
    if not lhs.is_cpu or lhs.dtype not in (torch.int32, torch.int64):
        return NotImplemented
    if isinstance(rhs, int) and abs(rhs) >= 2**31:
        rhs = lhs.new_full((), rhs)
    return _wrapping_mul(lhs, rhs) if isinstance(rhs, Tensor) and rhs.dtype is lhs.dtype else NotImplemented


def _extreme(reduce: Callable[..., Tensor], x: Tensor, *args: Any, **kwargs: Any) -> Any:
    """Its C++ fills only a part of a vector with 8-bit integers, and takes the zeros in the rest for elements."""
    if not x.is_cpu or x.dtype not in (torch.int8, torch.uint8):
        return NotImplemented
    out = reduce(x.int(), *args, **kwargs)
    return out.to(x.dtype) if out.dtype is torch.int32 else out


_EXTREMES = aten.amax.default, aten.amin.default, aten.argmax.default, aten.argmin.default

DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten.remainder.Tensor: _remainder,
    aten.floor_divide.default: _floor_divide,
    aten.div.Tensor: _div,
    aten.erf.default: _erf,
    aten.atanh.default: _atanh,
    aten.acosh.default: _acosh,
    aten.mul.Tensor: _mul,
    **{reduce: functools.partial(_extreme, reduce) for reduce in _EXTREMES},
}


_REPLACEMENTS = {
    # The compiler may choose other strides than the trace saw. A view then fails, and so does a write through one.
    aten.view.default: aten.reshape.default,
    aten.where.self_out: aten.where.self,
    aten.masked_fill_.Scalar: aten.masked_fill.Scalar,
}


def correct(trace: GraphModule) -> None:
    for node in list(trace.graph.nodes):
        if node.target in _REPLACEMENTS:
            node.target, node.kwargs = _REPLACEMENTS[node.target], {}
        elif _is_narrowing_on_cpu(node):
            _keep_rounding(node)
    trace.recompile()


def _is_narrowing_on_cpu(node: Node) -> bool:
    is_cast = node.target in (aten.to.dtype, aten._to_copy.default)  # noqa: SLF001
    return is_cast and node.meta["val"].is_cpu and node.meta["val"].dtype in (torch.float16, torch.bfloat16)


def _keep_rounding(cast: Node) -> None:
    """Passes the result through its bits. PyTorch 2.11's C++ would reuse the f32 value, whatever the options say."""
    users = set(cast.users)
    with cast.graph.inserting_before(cast.next):
        bits = cast.graph.call_function(aten.view.dtype, (cast, torch.int16))
        bits = cast.graph.call_function(aten.bitwise_or.Scalar, (bits, 0))  # Or the two views would cancel.
        rounded = cast.graph.call_function(aten.view.dtype, (bits, cast.meta["val"].dtype))
    cast.replace_all_uses_with(rounded, users.__contains__)
