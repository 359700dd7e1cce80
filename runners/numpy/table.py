"""The NumPy runner's kernels, and what they promise.

A kernel takes arrays of any strides and may give any: a convolution's result is channels-last in memory under its
logical shape, and elementwise kernels keep that order, so a network pays for no transposes between its layers.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from ir import OpIr
from ir.dtype import Array
from runners.kernels import Kernel, KernelFunction

F = TypeVar("F", bound=KernelFunction)

KERNELS: dict[type[OpIr], Kernel] = {}


def kernel(
    *op_classes: type[OpIr], widen: bool = True, moves: bool = False, in_place: bool = False
) -> Callable[[F], F]:
    """Registers a kernel for some ops, or for whole families.

    Args:
        widen: Give the kernel f32 in place of f16 and bf16, and round what it returns.
        moves: It only moves data, so it is never widened and may return a view. Others return new memory.
        in_place: It can write its result over any one of its inputs, which is then given as ``out`` too.
    """

    def register(function: F) -> F:
        entry = Kernel(function, built_in=True, allocates=not moves, in_place=in_place, widens=widen and not moves)
        KERNELS.update(dict.fromkeys(op_classes, entry))
        return function

    return register


def register_ufuncs(ufuncs: Mapping[type[OpIr], np.ufunc]) -> None:
    """Makes each ufunc the kernel of its op."""
    for op_class, ufunc in ufuncs.items():
        kernel(op_class, in_place=True)(_ufunc_kernel(ufunc))


def _ufunc_kernel(ufunc: np.ufunc) -> KernelFunction:
    def run(op: OpIr, *operands: Any, out: Array | None = None) -> Any:
        return ufunc(*operands, out=out)

    return run
