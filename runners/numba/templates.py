"""One plan for all sizes of a graph. Weights are folded and packed once, and a size costs a program for each form."""

import functools
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any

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


class _Forms:
    """The forms of a plan's steps, and what serves each at the size that is running. A session has one thread."""

    def __init__(self) -> None:
        self.makers: list[Callable[[AtSize], Any]] = []
        self.running: Sequence[Any] = ()


@attrs.frozen
class _Running:
    """Stands for what serves one form at the size that is running: a call, or a ``Compiled``."""

    forms: _Forms
    number: int

    def __call__(self, *values: Any, **options: Any) -> Any:
        return self.forms.running[self.number](*values, **options)

    def link(self, *arguments: Any) -> Any:
        return self.forms.running[self.number].link(*arguments)


class _SizedPlan:
    def __init__(self, shared: Plan, forms: _Forms, binding: Binding) -> None:
        self.op_count, self.consumes = shared.op_count, getattr(shared, "consumes", None)

        def at_size(item: OpIr | TensorIr) -> OpIr | TensorIr:
            return binding.tensor(item) if isinstance(item, TensorIr) else binding.op(item)

        self._shared, self._forms, self._calls = shared, forms, [make(at_size) for make in forms.makers]

    def run(self, values: Values, failures: Failures) -> None:
        self._forms.running = self._calls
        self._shared.run(values, failures)


class TemplateCompiler(NumbaCompiler):
    """Compiles all ops that would be worth it at some size."""

    def __init__(self, runner: Runner, pool: Pool, least_work: int, compile: Compile) -> None:
        super().__init__(runner, pool, least_work, compile)
        self._forms = _Forms()

    def plans(self, graph: Graph, constants: Values, passes: Collection[str]) -> Callable[[Binding], Plan] | None:
        """What makes the plan for a size. None for a graph with a user's op or kernel, which expect numbers."""
        if not all(map(self.is_built_in, graph.ops)):
            return None
        with recording(None):  # The program may read a value in the middle of a capture.
            shared = self.plan(self.optimized(graph, constants, passes), constants)
        forms, self._forms = self._forms, _Forms()
        return functools.partial(_SizedPlan, shared, forms)

    def _shared(self, form: Hashable, make: Callable[[AtSize], Any]) -> Any:
        if form not in self._by_form:
            self._by_form[form] = _Running(self._forms, len(self._forms.makers))
            self._forms.makers.append(make)
        return self._by_form[form]

    def _bind(self, op: OpIr, constants: Values) -> Call:
        if type(op) in (Fused, Linked) or not expressions_in([op]):
            return super()._bind(op, constants)
        bind = self._table.bind_op
        call: Call = self._shared(form_of([op]), lambda at_size: bind(at_size(op)))
        return call
