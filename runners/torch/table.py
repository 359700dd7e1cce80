"""The PyTorch runner's kernels.

A kernel takes tensors of any strides, writes to none but ``out``, and looks at their values only if they are on the CPU
and not being traced (``faults.is_deferring``).
"""

from collections.abc import Callable
from typing import Any, TypeVar

from torch import Tensor

from ir import OpIr
from runners.kernels import Kernel, KernelFunction
from runners.sums import is_long_sum
from runners.torch.arrays import DTYPES
from runners.torch.sums import in_f64

F = TypeVar("F", bound=KernelFunction)

KERNELS: dict[type[OpIr], Kernel] = {}


def kernel(
    *op_classes: type[OpIr], widen: bool = True, views: bool = False, in_place: bool = False, running_sum: bool = False
) -> Callable[[F], F]:
    """Registers a kernel for some ops, or for whole families.

    Args:
        widen: Give the kernel f32 in place of f16 and bf16, and round what it returns, but see ``half.py``.
        views: It may return an input, or a view of one. Others return new memory.
        in_place: It may be given one of its inputs as ``out`` too, and may write its result there.
        running_sum: The kernel adds a term at a time, so give it f64 in place of f32 if its sums may be long.
    """

    def register(function: F) -> F:
        run = _in_f64_if_long(function) if running_sum else function
        entry = Kernel(run, built_in=True, allocates=not views, in_place=in_place, widens=widen)
        KERNELS.update(dict.fromkeys(op_classes, entry))
        return function

    return register


def plain(function: Callable[..., Tensor]) -> KernelFunction:
    """The kernel of an op that has no options."""
    return lambda op, *inputs, **out: function(*inputs, **out)


def _in_f64_if_long(function: KernelFunction) -> KernelFunction:
    def run(op: OpIr, *arguments: Any) -> Any:
        if not is_long_sum(op):
            return function(op, *arguments)
        result = function(op, *[in_f64(x) if isinstance(x, Tensor) else x for x in arguments])
        values = [value for value in result if value is not None] if isinstance(result, tuple) else [result]
        narrowed = [value.to(DTYPES[out.dtype]) for value, out in zip(values, op.outputs, strict=True)]
        return tuple(narrowed) if isinstance(result, tuple) else narrowed[0]

    return run
