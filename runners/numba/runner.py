"""The compiled runner: which ops it compiles, and how it prepares a graph."""

import itertools
import os
from collections.abc import Callable, Sequence
from typing import Any

from numba.core import config

from ir import Graph, OpIr, TensorIr
from ir.op import schema_of
from ir.passes.fusion import Fused, chains
from runners.cpus import cpu_count
from runners.errors import BadRunnerError
from runners.interpreter import Values
from runners.kernels import Kernel
from runners.numba.compiled import Compiled, Constants
from runners.numba.compiler.threads import pool_of
from runners.numba.elementwise import FUSIBLE, is_fusible
from runners.numba.table import lowering_for, takes_epilogue
from runners.numpy import NumpyRunner
from runners.plan import Plan, StepPlan, as_function

_MOST_THREADS = 1024
_MOST_LIVE = 256
_LONGEST_CHAIN = 32
_CALL_COST = 2048  # The arithmetic that takes as long as one call of NumPy.


class NumbaRunner(NumpyRunner):
    """The NumPy runner, with compiled kernels for the ops that take the time: fused, vectorised and on all cores.

    Args:
        threads: How many threads share a kernel's work. By default ``$NUMBA_NUM_THREADS``, or else one for each core
            that the process may use.
    """

    _least_work = 1 << 15
    """Ops with fewer FLOPs are left to NumPy, which is quicker to call and has nothing to compile."""

    def __init__(self, threads: int | str | None = None) -> None:
        count = _default_threads() if threads is None else threads
        if not (str(count).isdecimal() and 1 <= int(count) <= _MOST_THREADS):
            raise BadRunnerError(f"the numba runner takes a count of threads from 1 to {_MOST_THREADS}, not {count!r}")
        self._threads = int(count)
        self._live: dict[tuple[Any, ...], Compiled] = {}

    @property
    def name(self) -> str:
        return "numba" if type(self) is NumbaRunner else super().name

    def prepare(self, graph: Graph, constants: Values) -> Plan:
        outputs, simplified = [tensor.id for tensor in graph.outputs.values()], self._simplified(graph, constants)
        ops: list[OpIr] = []
        for group in chains(simplified, outputs, self._is_fusible, self._takes_epilogue, _LONGEST_CHAIN):
            ops += [Fused.of(group)] if self._is_worth_compiling(group) else group
        shared = Constants(constants)

        def bind(op: OpIr) -> Callable[..., Any]:
            return self._compiled(op, shared) if isinstance(op, Fused) else self._bind(op)

        plan = StepPlan(ops, self._calls(ops, outputs, bind), constants, outputs)
        plan.op_count = sum(len(op.ops) if isinstance(op, Fused) else 1 for op in ops)
        return plan

    def _is_fusible(self, op: OpIr) -> bool:
        return is_fusible(op) and self._can_compile(op)

    def _takes_epilogue(self, op: OpIr) -> bool:
        return takes_epilogue(type(op)) and self._can_compile(op)

    def _can_compile(self, op: OpIr) -> bool:
        """A kernel that a subclass has put in the table must not be bypassed."""
        return self._own_kernel(op) is not None and all(tensor.size for tensor in op.inputs + op.outputs)

    def _is_worth_compiling(self, ops: Sequence[OpIr]) -> bool:
        if not (lowering_for(type(ops[0])) or is_fusible(ops[0])):
            return False
        return sum(op.flops + _CALL_COST for op in ops) >= self._least_work and self._can_compile(ops[0])

    def _compiled(self, fused: Fused, constants: Constants) -> Compiled:
        return Compiled(fused, pool_of(self._threads), constants, self._on_numpy)

    def _on_numpy(self, fused: Fused) -> Callable[..., Any]:
        bind = super()._bind
        if len(fused.ops) == 1 and fused.inputs == fused.ops[0].inputs:
            return bind(fused.ops[0])
        return as_function(fused, StepPlan(fused.ops, map(bind, fused.ops), {}, [out.id for out in fused.outputs]))

    def _direct_kernel(self, op_class: type[OpIr], inputs: int) -> Kernel | None:
        return None if op_class in FUSIBLE or lowering_for(op_class) else super()._direct_kernel(op_class, inputs)

    def _bind(self, op: OpIr) -> Callable[..., Any]:
        if op.flops + _CALL_COST < self._least_work or self._own_kernel(op) is None:
            return super()._bind(op)
        # Ops that differ only in their handles share a program.
        fields = schema_of(type(op)).declared(op)
        form = type(op), *[(field.shape, field.dtype) if type(field) is TensorIr else field for field in fields]
        if (found := self._live.get(form)) is None:
            if not self._is_worth_compiling([op]):
                return super()._bind(op)
            if len(self._live) >= _MOST_LIVE:
                self._live.clear()
            handles = itertools.count()
            renumbered = op.rewired(lambda tensor: TensorIr(next(handles), tensor.shape, tensor.dtype))
            found = self._live[form] = self._compiled(Fused.of([renumbered]), Constants({}))
        return found


def _default_threads() -> int:
    """Numba's own default ignores a CPU quota."""
    chosen: int = vars(config)["NUMBA_NUM_THREADS"]
    return chosen if "NUMBA_NUM_THREADS" in os.environ else min(chosen, cpu_count())
