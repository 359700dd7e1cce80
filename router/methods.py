"""Gives ``Tensor`` its operators and methods, each of which is a function of ``router.ops``."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from ir import DType, InvalidOpError
from router import ops
from router.indexing import index
from router.numpy_protocols import array_function, array_ufunc
from router.tensor import Tensor, own_handle

Function = Callable[..., Any]


def _bitwise(logical: Function) -> Function:
    """``&``, ``|``, ``^`` and ``~`` work on bits in NumPy and PyTorch, which is logic only for bools."""

    def operator(*operands: Any) -> Any:
        for operand in operands:
            if isinstance(operand, Tensor) and operand.dtype is not DType.BOOL:
                raise InvalidOpError(
                    f"&, |, ^ and ~ take bool tensors, not {own_handle(operand)}; use ops.{logical.__name__}"
                )
        return logical(*operands)

    return operator


def _equality(compare: Function) -> Function:
    return lambda x, other: NotImplemented if other is None or isinstance(other, str) else compare(x, other)


def _reflected(function: Function) -> Function:
    return lambda x, other: function(other, x)


def _spreading(function: Function) -> Function:
    """Lets ``x.reshape(2, 3)`` mean ``x.reshape((2, 3))``."""

    @functools.wraps(function)
    def method(x: Tensor, *sizes: Any, **named: Any) -> Any:
        return function(x, **named) if named else function(x, sizes[0] if len(sizes) == 1 else sizes)

    return method


_SYMMETRIC = {
    "add": ops.add,
    "sub": ops.sub,
    "mul": ops.mul,
    "truediv": ops.div,
    "floordiv": ops.floor_div,
    "mod": ops.remainder,
    "divmod": lambda lhs, rhs: (ops.floor_div(lhs, rhs), ops.remainder(lhs, rhs)),
    "pow": ops.pow,
    "matmul": ops.matmul,
    "and": _bitwise(ops.logical_and),
    "or": _bitwise(ops.logical_or),
    "xor": _bitwise(ops.not_equal),
}
_OPERATORS = {
    **_SYMMETRIC,
    **{f"r{name}": _reflected(function) for name, function in _SYMMETRIC.items()},
    "lt": ops.less,
    "le": ops.less_equal,
    "gt": ops.greater,
    "ge": ops.greater_equal,
    "eq": _equality(ops.equal),
    "ne": _equality(ops.not_equal),
    "neg": ops.neg,
    "abs": ops.abs,
    "invert": _bitwise(ops.logical_not),
    "getitem": index,
    "array_ufunc": array_ufunc,
    "array_function": array_function,
}


def add_methods() -> None:
    for name, function in _OPERATORS.items():
        setattr(Tensor, f"__{name}__", function)
    for name in ops.__all__:
        function = getattr(ops, name)
        if next(iter(inspect.signature(function).parameters)) in ("x", "lhs") and not name.endswith("_backward"):
            setattr(Tensor, name, _spreading(function) if name in ("reshape", "permute", "expand") else function)
