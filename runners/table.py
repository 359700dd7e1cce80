"""A runner's first job: running single ops with a table of kernels."""

import contextlib
import functools
import types
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

import numpy as np

from ir import DType, OpIr, TensorIr, UnsupportedOpError
from ir.dtype import Array
from ir.op import schema_of
from ir.ops.stepwise import MAX_UNROLLED_STEPS, is_too_long
from ir.passes.lowering import lowered
from ir.unknown import Unknown
from runners.errors import ExecutionError
from runners.kernels import Call, Kernel, KernelFunction, adapted, guarded, widened
from runners.plan import StepPlan, as_call

F = TypeVar("F", bound=KernelFunction)


class KernelTable:
    """Kernels by op class, and the kind of array that they work on. A subclass inherits them, and adds its own."""

    needs_fallback = True
    """False promises that it declines no built-in op, so that nothing need ask ``declines`` before each one."""

    _kernels: ClassVar[dict[type[OpIr], Kernel]] = {}

    def __init_subclass__(cls) -> None:
        cls._kernels = cls.__dict__.get("_kernels", {})

    @classmethod
    def kernel(cls, *op_classes: type[OpIr], in_place: bool = False) -> Callable[[F], F]:
        """A decorator that makes a function this runner's kernel for some ops.

        The function takes the op, then its inputs in field order: an array for a tensor, a number for a scalar, a list
        for several tensors and None for an absent one. It returns an array, or a tuple of them, and changes no input.

        Args:
            in_place: A replay may also pass ``out``: an input that nothing else needs, with the result's shape and
                dtype. The function may write its result there. It must return ``out``, or else new memory.
        """

        def register(function: F) -> F:
            for op_class in op_classes:
                if not (isinstance(op_class, type) and issubclass(op_class, OpIr)):
                    raise TypeError(f"kernel takes op classes, such as ir.GeluOpIr, not {op_class!r}")
                cls._kernels[op_class] = Kernel(function, allocates=in_place, in_place=in_place)
            KERNEL_FOR.clear()
            return function

        return register

    @property
    def name(self) -> str:
        """What reports and errors call this runner."""
        return type(self).__name__

    def declines(self, op: OpIr) -> str | None:
        """Why this runner cannot give the op's defined result, or None if it can."""
        if KERNEL_FOR[type(self), type(op)]:
            return None
        if is_too_long(op):
            return f"it has no kernel for this op, and unrolls at most {MAX_UNROLLED_STEPS} steps"
        return "the op is not installed" if isinstance(op, Unknown) else "it has no kernel for this op"

    def bind_op(self, op: OpIr) -> Call:
        """A function from the values of ``op.inputs`` to the value of its output, or a sequence of them if it has more.

        It calls the op's kernel, or else runs its decomposition, or else raises.
        """
        kernel = KERNEL_FOR[type(self), type(op)]
        if kernel is None or (self.needs_fallback and self.declines(op)):
            return self._bind_decomposition(op)
        for tensor in schema_of(type(op)).operands_and_outputs(op):
            if type(tensor) is not TensorIr or tensor.dtype.is_half or not tensor.shape:
                break
        else:  # The usual case needs no adapter, and a bound method is a cheap partial.
            if kernel.built_in:
                return types.MethodType(kernel.function, op)
        call = adapted(kernel.function, op)
        if not kernel.built_in:
            return guarded(call, op, self.checked)
        if kernel.widens:
            for tensor in op.inputs:
                if tensor.dtype.is_half:
                    return call if self._keeps_half(op) else widened(call, op, self._cast_value)
            if not op.outputs[0].shape:  # NumPy gives a scalar, which the cast makes an array.
                return widened(call, op, self._cast_value)
        return call

    def upload(self, array: Array) -> Any:
        """``array`` as this runner's own type. It never changes, so its memory may be shared."""
        return array

    def download(self, value: Any) -> Array:
        """One of this runner's values as a NumPy array, which may share its memory."""
        return np.asarray(value)

    def checked(self, value: Any, tensor: TensorIr) -> Any:
        """What a user's kernel returned, as the value of ``tensor``. It raises if the shape or the dtype is wrong."""
        if not isinstance(value, np.ndarray | np.generic):
            if tuple(getattr(value, "shape", (-1,))) != tensor.shape:
                raise ExecutionError(f"its kernel returned a {type(value).__name__} that is not {tensor}")
            return value
        found = TensorIr(tensor.id, value.shape, DType.of(value.dtype))
        if found.shape != tensor.shape or not (found == tensor or (found.dtype.is_float and tensor.dtype.is_float)):
            raise ExecutionError(f"its kernel returned {found}, not {tensor}")
        return np.asarray(value, tensor.dtype.numpy)

    def running(self) -> contextlib.AbstractContextManager[object]:
        """The context in which kernels run. Overflow and NaN are results, not warnings."""
        return np.errstate(all="ignore")

    def wait(self) -> None:
        """Blocks until the device has done all that kernels have queued on it."""

    def _keeps_half(self, op: OpIr) -> bool:
        """Whether this op's kernel, though it widens in general, is exact enough on its f16 or bf16 inputs."""
        return False

    def _cast_value(self, value: Any, dtype: DType) -> Any:
        return np.asarray(value, dtype.numpy)

    def _bind_decomposition(self, op: OpIr) -> Call:
        if (reason := self.declines(op)) and (steps := lowered(op, lambda step: not self.declines(step))):
            return as_call(op, StepPlan(steps, map(self.bind_op, steps), {}, [out.id for out in op.outputs]))
        return functools.partial(_refuse, f"the runner {self.name} declines it: {reason}")


class _KernelLookup(dict[tuple[type[KernelTable], type[OpIr]], Kernel | None]):
    def __missing__(self, pair: tuple[type[KernelTable], type[OpIr]]) -> Kernel | None:
        runner, op_class = pair
        keys = [op_class, *(base for base in op_class.__mro__ if not base.__name__.endswith("OpIr"))]
        tables = [vars(base).get("_kernels", {}) for base in runner.__mro__]
        return self.setdefault(pair, next((table[key] for table in tables for key in keys if key in table), None))


KERNEL_FOR = _KernelLookup()
"""For a runner class and an op class, the nearest kernel for that op or for a family that it is in, or None."""


def _refuse(reason: str, *values: Any) -> None:
    raise UnsupportedOpError(reason)
