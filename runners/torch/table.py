"""The PyTorch runner's kernels.

A kernel takes tensors of any strides, writes to none of them, and never looks at their values from the host.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

from ir import OpIr
from runners.kernels import Kernel
from runners.torch.arrays import DTYPES

K = TypeVar("K", bound=Kernel)

KERNELS: dict[type[OpIr], Kernel] = {}

_HALVES = (torch.float16, torch.bfloat16)


def kernel(*op_classes: type[OpIr], widen: bool = True, exact_on_cuda: bool = False) -> Callable[[K], K]:
    """Registers a kernel for some ops, or for whole families.

    Args:
        widen: Give the kernel f32 in place of f16 and bf16, and round what it returns.
        exact_on_cuda: There PyTorch's own kernel accumulates in f32 and rounds once, so do not widen.
    """

    def register(function: K) -> K:
        KERNELS.update(dict.fromkeys(op_classes, _widened(function, exact_on_cuda) if widen else function))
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
        result = function(op, *[value.float() if _is_half(value) else value for value in arguments])
        values = [value for value in result if value is not None] if isinstance(result, tuple) else [result]
        narrowed = [value.to(DTYPES[out.dtype]) for value, out in zip(values, op.outputs, strict=True)]
        return tuple(narrowed) if isinstance(result, tuple) else narrowed[0]

    return run
