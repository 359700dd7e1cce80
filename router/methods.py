"""The operators and methods of ``Tensor`` that are functions of ``router.ops``."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar, Protocol, TypeVar, cast

from ir import DType
from ir.options import Sizes
from router import ops
from router.indexing import index
from router.numpy_protocols import array_function, array_ufunc
from router.tensor import Operand, Tensor

F = TypeVar("F", bound=Callable[..., Tensor])
R = TypeVar("R")
_Equality = Callable[[Tensor, object], Tensor]


def _on_bits(bitwise: F, logical: F) -> F:
    """``&``, ``|``, ``^`` and ``~`` record the logical op for bools, which is the one that passes know as a mask."""

    def operator(*operands: Any) -> Tensor:
        are_bools = all(x.dtype is DType.BOOL for x in operands if isinstance(x, Tensor))
        return (logical if are_bools else bitwise)(*operands)

    return cast(F, operator)


def _equality(compare: Callable[..., Tensor]) -> _Equality:
    return lambda x, other: NotImplemented if other is None or isinstance(other, str) else compare(x, other)


def _reflected(function: Callable[..., R]) -> Callable[[Tensor, Operand], R]:
    return lambda x, other: function(other, x)


def _divmod(lhs: Operand, rhs: Operand) -> tuple[Tensor, Tensor]:
    return ops.floor_div(lhs, rhs), ops.remainder(lhs, rhs)


class _VariadicMethod(Protocol):
    """The function of this name in ``router.ops``. ``x.reshape(2, 3)`` means ``x.reshape((2, 3))``."""

    def __call__(self, *sizes: Sizes, **named: Sizes) -> Tensor: ...


def _variadic(function: Callable[..., Tensor]) -> _VariadicMethod:
    @functools.wraps(function)
    def method(x: Tensor, *sizes: Sizes, **named: Sizes) -> Tensor:
        return function(x, **named) if named else function(x, sizes[0] if len(sizes) == 1 else sizes)

    return cast(_VariadicMethod, method)


class OpMethods:
    """A base of ``Tensor`` for editors and type checkers.

    At run time it cannot be one, because the ops import ``Tensor``. ``add_methods`` copies its members instead.
    """

    __add__, __radd__ = ops.add, _reflected(ops.add)
    __sub__, __rsub__ = ops.sub, _reflected(ops.sub)
    __mul__, __rmul__ = ops.mul, _reflected(ops.mul)
    __truediv__, __rtruediv__ = ops.div, _reflected(ops.div)
    __floordiv__, __rfloordiv__ = ops.floor_div, _reflected(ops.floor_div)
    __mod__, __rmod__ = ops.remainder, _reflected(ops.remainder)
    __divmod__, __rdivmod__ = _divmod, _reflected(_divmod)
    __pow__, __rpow__ = ops.pow, _reflected(ops.pow)
    __matmul__, __rmatmul__ = ops.matmul, _reflected(ops.matmul)
    __and__, __or__ = _on_bits(ops.bitwise_and, ops.logical_and), _on_bits(ops.bitwise_or, ops.logical_or)
    __xor__, __invert__ = _on_bits(ops.bitwise_xor, ops.not_equal), _on_bits(ops.bitwise_not, ops.logical_not)
    __rand__, __ror__, __rxor__ = _reflected(__and__), _reflected(__or__), _reflected(__xor__)
    __lshift__, __rlshift__ = ops.bitwise_left_shift, _reflected(ops.bitwise_left_shift)
    __rshift__, __rrshift__ = ops.bitwise_right_shift, _reflected(ops.bitwise_right_shift)
    __lt__, __le__, __gt__, __ge__ = ops.less, ops.less_equal, ops.greater, ops.greater_equal
    __eq__: ClassVar[_Equality] = _equality(ops.equal)  # type: ignore[assignment]
    __ne__: ClassVar[_Equality] = _equality(ops.not_equal)  # type: ignore[assignment]
    __neg__, __abs__ = ops.neg, ops.abs
    __getitem__, __array_ufunc__, __array_function__ = index, array_ufunc, array_function

    reshape, permute, expand = _variadic(ops.reshape), _variadic(ops.permute), _variadic(ops.expand)
    gelu, leaky_relu, log_softmax, relu, sigmoid = ops.gelu, ops.leaky_relu, ops.log_softmax, ops.relu, ops.sigmoid
    hard_sigmoid, log_sigmoid, prelu = ops.hard_sigmoid, ops.log_sigmoid, ops.prelu
    silu, softmax, softplus = ops.silu, ops.softmax, ops.softplus
    abs, add, ceil, clamp, cos, div, erf = ops.abs, ops.add, ops.ceil, ops.clamp, ops.cos, ops.div, ops.erf
    exp, floor, floor_div, log, log1p, maximum = ops.exp, ops.floor, ops.floor_div, ops.log, ops.log1p, ops.maximum
    minimum, mul, neg, pow, reciprocal = ops.minimum, ops.mul, ops.neg, ops.pow, ops.reciprocal
    remainder, round, rsqrt, sign, sin, sqrt = ops.remainder, ops.round, ops.rsqrt, ops.sign, ops.sin, ops.sqrt
    sub, tanh, trunc = ops.sub, ops.tanh, ops.trunc
    acos, acosh, asin, asinh, atan, atan2 = ops.acos, ops.acosh, ops.asin, ops.asinh, ops.atan, ops.atan2
    atanh, cosh, hypot, sinh, tan = ops.atanh, ops.cosh, ops.hypot, ops.sinh, ops.tan
    equal, greater, greater_equal, isinf, isnan = ops.equal, ops.greater, ops.greater_equal, ops.isinf, ops.isnan
    less, less_equal, logical_and, logical_not = ops.less, ops.less_equal, ops.logical_and, ops.logical_not
    logical_or, logical_xor, not_equal = ops.logical_or, ops.logical_xor, ops.not_equal
    masked_fill, one_hot, tril, triu = ops.masked_fill, ops.one_hot, ops.tril, ops.triu
    bitwise_and, bitwise_not, bitwise_or = ops.bitwise_and, ops.bitwise_not, ops.bitwise_or
    bitwise_xor, bitwise_left_shift = ops.bitwise_xor, ops.bitwise_left_shift
    bitwise_right_shift = ops.bitwise_right_shift
    all, any, argmax, argmin, cumsum, max = ops.all, ops.any, ops.argmax, ops.argmin, ops.cumsum, ops.max
    mean, min, prod, sum, topk, var = ops.mean, ops.min, ops.prod, ops.sum, ops.topk, ops.var
    logsumexp, std = ops.logsumexp, ops.std
    argsort, cummax, cummin, cumprod, sort = ops.argsort, ops.cummax, ops.cummin, ops.cumprod, ops.sort
    linear, matmul, conv1d, conv2d, conv3d = ops.linear, ops.matmul, ops.conv1d, ops.conv2d, ops.conv3d
    deform_conv2d, conv_transpose1d, conv_transpose2d = ops.deform_conv2d, ops.conv_transpose1d, ops.conv_transpose2d
    conv_transpose3d, recurrent = ops.conv_transpose3d, ops.recurrent
    adaptive_avg_pool1d, adaptive_avg_pool2d = ops.adaptive_avg_pool1d, ops.adaptive_avg_pool2d
    adaptive_avg_pool3d, avg_pool1d, avg_pool2d = ops.adaptive_avg_pool3d, ops.avg_pool1d, ops.avg_pool2d
    max_pool1d, max_pool1d_with_indices, max_pool2d = ops.max_pool1d, ops.max_pool1d_with_indices, ops.max_pool2d
    max_pool2d_with_indices, interpolate = ops.max_pool2d_with_indices, ops.interpolate
    batch_norm, group_norm, layer_norm, rms_norm = ops.batch_norm, ops.group_norm, ops.layer_norm, ops.rms_norm
    cast, flatten, flip, pad, slice, split = ops.cast, ops.flatten, ops.flip, ops.pad, ops.slice, ops.split
    squeeze, transpose, unsqueeze, full_like = ops.squeeze, ops.transpose, ops.unsqueeze, ops.full_like
    ones_like, zeros_like = ops.ones_like, ops.zeros_like
    dynamic_slice, dynamic_update_slice, gather = ops.dynamic_slice, ops.dynamic_update_slice, ops.gather
    index_select, scatter, scatter_add = ops.index_select, ops.scatter, ops.scatter_add
    as_size, masked_select, nonzero, unique = ops.as_size, ops.masked_select, ops.nonzero, ops.unique
    gather_nd, scatter_nd, scatter_reduce = ops.gather_nd, ops.scatter_nd, ops.scatter_reduce
    quantize, dequantize = ops.quantize, ops.dequantize
    integer_matmul, integer_conv = ops.integer_matmul, ops.integer_conv
    cross, grid_sample, unfold = ops.cross, ops.grid_sample, ops.unfold
    dropout, cross_entropy, stop_gradient = ops.dropout, ops.cross_entropy, ops.stop_gradient
    binary_cross_entropy, mse_loss = ops.binary_cross_entropy, ops.mse_loss
    binary_cross_entropy_with_logits = ops.binary_cross_entropy_with_logits


def add_methods() -> None:
    for name, member in vars(OpMethods).items():
        if callable(member):
            setattr(Tensor, name, member)
