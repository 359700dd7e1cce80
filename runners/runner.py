"""The base of all runners."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

import numpy as np

from ir import DType, Graph, OpIr, TensorIr, UnsupportedOpError
from ir.dtype import Array
from ir.op import schema_of
from ir.passes.liveness import without_dead_ops
from ir.passes.lowering import lowered
from ir.unknown import Unknown
from runners.errors import ExecutionError
from runners.interpreter import Values
from runners.kernels import Kernel, bound
from runners.plan import Plan, StepPlan, as_function, fold_constants
from runners.session import Session

K = TypeVar("K", bound=Kernel)


class Runner:
    """Executes ops with a table of kernels. It holds no tensors, so clients can share one.

    A subclass adds kernels with ``kernel``, and inherits the rest. If its arrays are not NumPy's, it overrides
    ``upload``, ``download`` and ``checked``. If a kernel cannot give the right result for some options or dtypes, it
    overrides ``declines``. An op that it declines is decomposed into ops that it takes, where there is a way.
    """

    _kernels: ClassVar[dict[type[OpIr], Kernel]] = {}
    _in_process = True  # Whether its values take this process's memory.

    def __init_subclass__(cls) -> None:
        cls._kernels = cls.__dict__.get("_kernels", {})

    @classmethod
    def kernel(cls, *op_classes: type[OpIr]) -> Callable[[K], K]:
        """A decorator that makes a function this runner's kernel for some ops.

        The function takes the op, then its inputs in field order: an array for a tensor, a number for a scalar, a list
        for several tensors and None for an absent one. It returns an array, or a tuple of them, and changes no input.
        """

        def register(function: K) -> K:
            for op_class in op_classes:
                if not (isinstance(op_class, type) and issubclass(op_class, OpIr)):
                    raise TypeError(f"kernel takes op classes, such as ir.GeluOpIr, not {op_class!r}")
                cls._kernels[op_class] = _Guarded(function)
            _found.clear()
            return function

        return register

    @property
    def name(self) -> str:
        """What reports and errors call this runner."""
        return type(self).__name__

    def declines(self, op: OpIr) -> str | None:
        """Why this runner cannot give the op's defined result, or None if it can."""
        if _found[type(self), type(op)]:
            return None
        return "the op is not installed" if isinstance(op, Unknown) else "it has no kernel for this op"

    def upload(self, array: Array) -> Any:
        """``array`` as this runner's own type. It never changes, so its memory may be shared."""
        return array

    def download(self, value: Any) -> Array:
        """One of this runner's values as a NumPy array, which may share its memory."""
        return np.asarray(value)

    def checked(self, value: Any, tensor: TensorIr) -> Any:
        """What a kernel returned, once it is found to be a fit value for ``tensor``."""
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

    def prepare(self, graph: Graph, constants: Values) -> Plan:
        """Makes ``graph`` ready to replay, given the values of some of its inputs in a dict that the plan may keep."""
        outputs = [tensor.id for tensor in graph.outputs.values()]
        ops = self._simplified(graph, constants)
        return StepPlan(ops, map(self._bind, ops), constants, outputs)

    def open(self) -> Session:
        """A place for one client's tensors."""
        from runners.local import LocalSession

        return LocalSession(self)

    def _without_fallback(self) -> "Runner":
        """This runner, but raising for what it would hand to another."""
        return self

    def _simplified(self, graph: Graph, constants: Values) -> list[OpIr]:
        outputs = [tensor.id for tensor in graph.outputs.values()]
        return fold_constants(self._lowered_ops(graph), constants, self._bind, outputs)

    def _lowered_ops(self, graph: Graph) -> list[OpIr]:
        ops = without_dead_ops(graph.ops, [tensor.id for tensor in graph.outputs.values()])
        return [step for op in ops for step in self._lowered(op) or (op,)]

    def _lowered(self, op: OpIr) -> list[OpIr] | None:
        """``op`` as ops that this runner takes, if it can be had so."""
        return lowered(op, lambda step: not self.declines(step))

    def _kernel_for(self, op: OpIr) -> Kernel | None:
        return _found[type(self), type(op)]

    def _direct_kernel(self, op_class: type[OpIr], inputs: int) -> Kernel | None:
        """The kernel, if every op of this class with that many inputs can be handed to it with no more ado."""
        kernel = _found[type(self), op_class]
        picky = type(self).declines is not Runner.declines
        return None if picky or type(kernel) is _Guarded or inputs != schema_of(op_class).plain_arity else kernel

    def _bind(self, op: OpIr) -> Callable[..., Any]:
        """A function from the values of the op's inputs to those of its outputs."""
        kernel = _found[type(self), type(op)]
        if (reason := self.declines(op)) or kernel is None:
            if reason and (steps := self._lowered(op)):
                return as_function(op, StepPlan(steps, map(self._bind, steps), {}, [out.id for out in op.outputs]))
            return functools.partial(_refuse, f"the runner {self.name} declines it: {reason}")
        return bound(functools.partial(kernel, self) if type(kernel) is _Guarded else kernel, op)


class _FoundKernels(dict[tuple[type[Runner], type[OpIr]], Kernel | None]):
    """For a runner class and an op class, the nearest kernel for that op, or for a family that it is in."""

    def __missing__(self, pair: tuple[type[Runner], type[OpIr]]) -> Kernel | None:
        runner, op_class = pair
        keys = [op_class, *(base for base in op_class.__mro__ if not base.__name__.endswith("OpIr"))]
        tables = [vars(base).get("_kernels", {}) for base in runner.__mro__]
        return self.setdefault(pair, next((table[key] for table in tables for key in keys if key in table), None))


_found = _FoundKernels()


class _Guarded:
    """A user's kernel. It gets NumPy arrays read-only, and what it returns is checked."""

    def __init__(self, function: Kernel) -> None:
        self._function = function

    def __call__(self, runner: Runner, op: OpIr, *arguments: Any) -> Any:
        result = self._function(op, *map(_read_only, arguments))
        values = [value for value in result if value is not None] if isinstance(result, tuple | list) else [result]
        if len(values) != len(op.outputs):
            raise ExecutionError(f"its kernel returned {len(values)} values, not {len(op.outputs)}")
        values = list(map(runner.checked, values, op.outputs))
        return values[0] if len(values) == 1 else values


def _read_only(argument: Any) -> Any:
    if isinstance(argument, list):
        return list(map(_read_only, argument))
    if isinstance(argument, np.ndarray | np.generic):
        argument = np.asarray(argument).view()
        argument.flags.writeable = False
    return argument


def _refuse(reason: str, *values: Any) -> None:
    raise UnsupportedOpError(reason)
