"""The compiled runner, and how it runs live ops."""

import itertools
import os
from collections.abc import Callable, Mapping
from typing import Any

from numba.core import config

from ir import Graph, OpIr, TensorIr
from ir.lru import LruCache
from ir.op import schema_of
from ir.passes.fusion import Fused
from ir.template import Binding
from runners.cpus import cpu_count
from runners.errors import BadRunnerError
from runners.interpreter import Values
from runners.kernels import Call
from runners.local import LocalSession
from runners.numba.compiled import Compiled
from runners.numba.compiler.threads import pool_of
from runners.numba.compiler.views import View
from runners.numba.elementwise import FUSIBLE
from runners.numba.plans import CALL_COST, NumbaCompiler
from runners.numba.table import lowering_for
from runners.numba.templates import TemplateCompiler
from runners.numpy import NumpyRunner
from runners.plan import Plan, StepPlan, as_call
from runners.runner import Runner
from runners.session import Session

_MOST_THREADS = 1024
_MOST_LIVE = 256


class NumbaRunner(NumpyRunner):
    """The NumPy runner, with compiled kernels for the ops that take the time: fused, vectorised and on all cores.

    Args:
        threads: How many threads share a kernel's work. By default ``$NUMBA_NUM_THREADS``, or else one for each core
            that the process may use.
    """

    needs_fallback = False
    graph_passes = (
        *Runner.graph_passes,
        "restore_layers",
        "simplify_attention",
        "merge_pads",
        "delay_views",
        "fuse",
    )  # A batch norm is an epilogue here, and programs pack their own weights.

    _least_work = 1 << 15
    """Ops with fewer FLOPs are left to NumPy, which is quicker to call and has nothing to compile."""

    def __init__(self, threads: int | str | None = None) -> None:
        count = _default_threads() if threads is None else threads
        if not (str(count).isdecimal() and 1 <= int(count) <= _MOST_THREADS):
            raise BadRunnerError(f"the numba runner takes a count of threads from 1 to {_MOST_THREADS}, not {count!r}")
        self._threads = int(count)
        self._live: LruCache[tuple[Any, ...], Call] = LruCache(_MOST_LIVE)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle, as for a Dask worker, has the settings and none of the machine code."""
        return vars(self) | {"_live": LruCache(_MOST_LIVE)}

    @property
    def name(self) -> str:
        return "numba" if type(self) is NumbaRunner else super().name

    def bind_op(self, op: OpIr) -> Call:
        has_code = type(op) in FUSIBLE or lowering_for(type(op))
        if not (has_code and op.flops + CALL_COST >= self._least_work and self._graph_compiler().is_built_in(op)):
            return super().bind_op(op)
        # Ops that differ only in their handles share a program.
        fields = schema_of(type(op)).declared(op)
        form = type(op), *[(field.shape, field.dtype) if type(field) is TensorIr else field for field in fields]
        if (call := self._live.lookup(form)) is None:
            if not ((compiler := self._graph_compiler()).compiles(op, ()) and compiler.has_enough_work([op])):
                return super().bind_op(op)
            handles = itertools.count()
            renumbered = op.rewired(lambda tensor: TensorIr(next(handles), tensor.shape, tensor.dtype))
            self._live.store(form, call := compiler.bind_fused(Fused.of([renumbered]), {}))
        return call

    def open(self) -> Session:
        """A subclass may have its own way to prepare a graph, and gets one with numbers for each size."""
        return LocalSession(self, self.prepare, self._prepare_template if type(self) is NumbaRunner else None)

    def _prepare_template(self, graph: Graph, constants: Values) -> Callable[[Binding], Plan] | None:
        compiler = TemplateCompiler(self, pool_of(self._threads), self._least_work, self._compiled)
        return compiler.plans(graph, constants, self.graph_passes)

    def _graph_compiler(self) -> NumbaCompiler:
        return NumbaCompiler(self, pool_of(self._threads), self._least_work, self._compiled)

    def _compiled(self, fused: Fused, constants: Mapping[int, View]) -> Compiled:
        return Compiled(fused, pool_of(self._threads), constants, self._on_numpy)

    def _on_numpy(self, fused: Fused) -> Call:
        bind = super().bind_op
        if len(fused.ops) == 1 and fused.inputs == fused.ops[0].inputs:
            return bind(fused.ops[0])
        return as_call(fused, StepPlan(fused.ops, map(bind, fused.ops), {}, [out.id for out in fused.outputs]))


def _default_threads() -> int:
    """Numba's own default ignores a CPU quota."""
    chosen: int = vars(config)["NUMBA_NUM_THREADS"]
    return chosen if "NUMBA_NUM_THREADS" in os.environ else min(chosen, cpu_count())
