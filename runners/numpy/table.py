"""The NumPy runner's kernels, and what they promise.

A kernel takes arrays of any strides and may give any: a convolution's result is channels-last in memory under its
logical shape, and elementwise kernels keep that order, so a network pays for no transposes between its layers.

Unless its op is a ``Movement``, a kernel returns memory that nothing else holds, which a plan may then reuse.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from ir import DType, OpIr
from runners.kernels import Kernel

K = TypeVar("K", bound=Kernel)

KERNELS: dict[type[OpIr], Kernel] = {}
BARE: dict[Kernel, Kernel] = {}
"""For each entry of ``KERNELS``, the function as it was written, which will do if no tensor is f16 or bf16."""

_ARRAY, _F32 = np.ndarray, DType.F32.numpy


def kernel(*op_classes: type[OpIr], widen: bool = True) -> Callable[[K], K]:
    """Registers a kernel for some ops, or for whole families.

    A kernel with a parameter ``out`` can write its result over any one of its inputs.

    Args:
        widen: Give the kernel f32 in place of f16 and bf16, and round what it returns.
    """

    def register(function: K) -> K:
        entry = _widened(function) if widen else function
        BARE[entry] = function
        KERNELS.update(dict.fromkeys(op_classes, entry))
        return function

    return register


@functools.cache
def writes_in_place(function: Kernel) -> bool:
    return "out" in inspect.signature(function).parameters


def is_half(argument: Any) -> bool:
    return type(argument) is np.ndarray and argument.itemsize == 2 and argument.dtype.kind != "i"


def _widened(function: Kernel) -> Kernel:
    def run(op: OpIr, *arguments: Any) -> Any:
        if getattr(arguments[0], "dtype", None) is _F32 or not any(map(is_half, arguments)):  # No op mixes floats.
            result = function(op, *arguments)
            return result if type(result) is _ARRAY or isinstance(result, tuple) else np.asarray(result)
        result = function(op, *[value.astype(np.float32) if is_half(value) else value for value in arguments])
        values = [value for value in result if value is not None] if isinstance(result, tuple) else [result]
        rounded = [np.asarray(value, out.dtype.numpy) for value, out in zip(values, op.outputs, strict=True)]
        return tuple(rounded) if isinstance(result, tuple) else rounded[0]

    return run
