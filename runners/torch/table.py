"""The PyTorch runner's kernels.

A kernel takes tensors of any strides, writes to none of them, and never looks at their values from the host.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

from ir import OpIr
from runners.kernels import Kernel
from runners.sums import is_long_sum
from runners.torch.arrays import DTYPES
from runners.torch.sums import in_f64

K = TypeVar("K", bound=Kernel)

KERNELS: dict[type[OpIr], Kernel] = {}

_HALVES = (torch.float16, torch.bfloat16)


def kernel(
    *op_classes: type[OpIr], widen: bool = True, exact_on_cuda: bool = False, running_sum: bool = False
) -> Callable[[K], K]:
    """Registers a kernel for some ops, or for whole families.

    Args:
        widen: Give the kernel f32 in place of f16 and bf16, and round what it returns.
        exact_on_cuda: There PyTorch's own kernel accumulates in f32 and rounds once, so do not widen.
        running_sum: The kernel adds a term at a time, so give it f64 in place of f32 if its sums may be long.
    """

    def register(function: K) -> K:
        entry = _in_f64_if_long(function) if running_sum else function
        KERNELS.update(dict.fromkeys(op_classes, _widened(entry, exact_on_cuda) if widen else entry))
        return function

    return register


def plain(function: Callable[..., Tensor]) -> Kernel:
    """The kernel of an op that has no options."""
    return lambda op, *inputs: function(*inputs)


def _is_half(argument: Any) -> bool:
    return isinstance(argument, Tensor) and argument.dtype in _HALVES


def _widened(function: Kernel, exact_on_cuda: bool) -> Kernel:
    def run(op: OpIr, *arguments: Any) -> Any:
        if not any(map(_is_half, arguments)) or (exact_on_cuda and arguments[0].is_cuda):
            return function(op, *arguments)
        return _narrowed(op, function(op, *[value.float() if _is_half(value) else value for value in arguments]))

    return run


def _in_f64_if_long(function: Kernel) -> Kernel:
    def run(op: OpIr, *arguments: Any) -> Any:
        if not is_long_sum(op):
            return function(op, *arguments)
        return _narrowed(op, function(op, *[in_f64(x) if isinstance(x, Tensor) else x for x in arguments]))

    return run


def _narrowed(op: OpIr, result: Any) -> Any:
    """What a kernel returned, in the dtypes of the op's outputs."""
    values = [value for value in result if value is not None] if isinstance(result, tuple) else [result]
    narrowed = [value.to(DTYPES[out.dtype]) for value, out in zip(values, op.outputs, strict=True)]
    return tuple(narrowed) if isinstance(result, tuple) else narrowed[0]
