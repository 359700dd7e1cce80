"""One plan for all sizes of a graph. Weights are folded and packed once, and a size costs a program for each form."""

import functools
from collections.abc import Callable, Collection
from typing import Any, TypeAlias

import attrs

from ir import Graph, OpIr, TensorIr
from ir.dim import expressions_in, recording
from ir.forms import form_of
from ir.passes.fusion import Fused
from ir.template import Binding
from runners.interpreter import Failures, Values
from runners.kernels import Call
from runners.numba.compiler.threads import Pool
from runners.numba.linking import Linked
from runners.numba.plans import AtSize, Compile, NumbaCompiler
from runners.plan import Plan
from runners.runner import Runner

_Makers: TypeAlias = list[Callable[[AtSize], Any]]
"""For each form of a plan's steps, what makes the thing that serves it at a size."""


@attrs.frozen
class _Running:
    """Stands for what serves one form at the size that is running: a call, or a ``Compiled``."""

    serving: list[Any]
    number: int

    def __call__(self, *values: Any, **options: Any) -> Any:
        return self.serving[self.number](*values, **options)

    def link(self, *arguments: Any) -> Any:
        return self.serving[self.number].link(*arguments)


class _SizedPlan:
    """While it runs, it lends what serves each form to the plan that all sizes share. A session has one thread."""

    def __init__(self, shared: Plan, makers: _Makers, serving: list[Any], binding: Binding) -> None:
        self.op_count, self.consumes = shared.op_count, getattr(shared, "consumes", None)

        def at_size(item: OpIr | TensorIr) -> OpIr | TensorIr:
            return binding.tensor(item) if isinstance(item, TensorIr) else binding.op(item)

        self._shared, self._serving, self._own = shared, serving, [make(at_size) for make in makers]

    def run(self, values: Values, failures: Failures) -> None:
        self._serving[:] = self._own
        try:
            self._shared.run(values, failures)
        finally:
            self._serving.clear()  # A linked call refers to this list, and a cycle would keep the weights alive.


class TemplateCompiler(NumbaCompiler):
    """Compiles all ops that would be worth it at some size."""

    def __init__(self, runner: Runner, pool: Pool, least_work: int, compile: Compile) -> None:
        super().__init__(runner, pool, least_work, compile)
        self._makers: _Makers = []
        self._serving: list[Any] = []

    def plans(self, graph: Graph, constants: Values, passes: Collection[str]) -> Callable[[Binding], Plan] | None:
        """What makes the plan for a size. None for a graph with a user's op or kernel, which expect numbers."""
        if not all(map(self.is_built_in, graph.ops)):
            return None
        with recording(None):  # The program may read a value in the middle of a capture.
            shared = self.plan(self.optimized(graph, constants, passes), constants)
        makers, self._makers = self._makers, []  # They refer to the weights, which refer to this compiler.
        return functools.partial(_SizedPlan, shared, makers, self._serving)

    def _sized(self, make: Callable[[AtSize], Any]) -> Any:
        self._makers.append(make)
        return _Running(self._serving, len(self._makers) - 1)

    def _bind(self, op: OpIr, constants: Values) -> Call:
        if type(op) in (Fused, Linked) or not expressions_in([op]):
            return super()._bind(op, constants)
        bind = self._table.bind_op
        call: Call = self._shared(form_of([op]), lambda at_size: bind(at_size(op)))
        return call
