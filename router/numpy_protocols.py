"""What NumPy's functions and ufuncs do with a ``Tensor``: nearly all read its value, and return NumPy's own result."""

import inspect
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from router.tensor import Tensor, immutable

# For ``array + tensor`` NumPy calls a ufunc. These are the tensor's methods that keep such an operator lazy.
_REFLECTED = {
    np.add: "__radd__",
    np.subtract: "__rsub__",
    np.multiply: "__rmul__",
    np.divide: "__rtruediv__",
    np.floor_divide: "__rfloordiv__",
    np.remainder: "__rmod__",
    np.divmod: "__rdivmod__",
    np.power: "__rpow__",
    np.matmul: "__rmatmul__",
    np.bitwise_and: "__rand__",
    np.bitwise_or: "__ror__",
    np.bitwise_xor: "__rxor__",
    np.left_shift: "__rlshift__",
    np.right_shift: "__rrshift__",
}
_MIRRORED = {
    np.less: "__gt__",
    np.less_equal: "__ge__",
    np.greater: "__lt__",
    np.greater_equal: "__le__",
    np.equal: "__eq__",
    np.not_equal: "__ne__",
}
_LAZY = {np.shape, np.ndim, np.size, np.flip}  # They use only the shape, or subscripts.
_IN_PLACE = {np.copyto, np.fill_diagonal, np.place, np.put, np.put_along_axis, np.putmask}


def array_ufunc(_: Tensor, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    if method == "__call__" and not options and isinstance(inputs[0], np.ndarray | np.generic):
        if ufunc in _REFLECTED:
            return getattr(inputs[1], _REFLECTED[ufunc])(inputs[0])
        if ufunc in _MIRRORED:  # To compare a scalar, NumPy makes it a 0-d array, whose dtype would have to match.
            return getattr(inputs[1], _MIRRORED[ufunc])(inputs[0] if inputs[0].ndim else inputs[0].flat[0])
    written = inputs[:1] if method == "at" else options.get("out", ())
    if any(isinstance(target, Tensor) for target in written):
        raise immutable()
    return getattr(ufunc, method)(*map(_read, inputs), **{name: _read(value) for name, value in options.items()})


def array_function(
    _: Tensor, function: Callable[..., Any], types: Collection[type], args: tuple[Any, ...], options: dict[str, Any]
) -> Any:
    """NumPy's own code would call the tensor's method of the same name, such as ``sum``, with options that it lacks."""
    if not all(issubclass(kind, Tensor | np.ndarray) for kind in types):
        return NotImplemented
    if function is np.squeeze:
        return _squeeze(*args, **options)
    implementation = inspect.unwrap(function)  # This does not dispatch again, and reads the other tensors by itself.
    if function in _LAZY:
        return implementation(*args, **options)
    if isinstance(options.get("out"), Tensor) or (function in _IN_PLACE and args and isinstance(args[0], Tensor)):
        raise immutable()
    return implementation(*map(_read, args[:1]), *args[1:], **{name: _read(value) for name, value in options.items()})


def _squeeze(a: Tensor, axis: Any = None) -> Any:
    return a.squeeze(axis)


def _read(value: Any) -> Any:
    return value.numpy() if isinstance(value, Tensor) else value
