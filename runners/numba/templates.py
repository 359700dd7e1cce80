"""One plan for all sizes of a graph. Weights are folded and packed once, and a size costs a program for each form."""

import functools
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any

from ir import Graph, OpIr
from ir.dim import expressions_in, recording
from ir.forms import form_of
from ir.passes.fusion import Fused
from ir.template import Binding
from runners.interpreter import Failures, Values
from runners.kernels import Call
from runners.numba.compiler.threads import Pool
from runners.numba.compiler.views import View
from runners.numba.plans import Compile, NumbaCompiler
from runners.plan import Plan
from runners.runner import Runner


class _Forms:
    """The forms of a plan's steps, and the calls for them at the size that is running. A session has one thread."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self.binders: list[Callable[[Binding], Call]] = []
        self.running: Sequence[Call] = ()

    def call_for(self, form: Hashable, bind: Callable[[Binding], Call]) -> Call:
        number = self._numbers.setdefault(form, len(self.binders))
        if number == len(self.binders):
            self.binders.append(bind)
        return functools.partial(_call, self, number)


def _call(forms: _Forms, number: int, *values: Any, **options: Any) -> Any:
    return forms.running[number](*values, **options)


class _SizedPlan:
    def __init__(self, shared: Plan, forms: _Forms, binding: Binding) -> None:
        self.op_count, self.consumes = shared.op_count, getattr(shared, "consumes", None)
        self._shared, self._forms, self._calls = shared, forms, [bind(binding) for bind in forms.binders]

    def run(self, values: Values, failures: Failures) -> None:
        self._forms.running = self._calls
        self._shared.run(values, failures)


class TemplateCompiler(NumbaCompiler):
    """Fuses all ops that would be worth it at some size. ``compile`` must take those of any size."""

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

    def _has_enough_work(self, ops: Sequence[OpIr]) -> bool:
        return bool(expressions_in(ops)) or super()._has_enough_work(ops)

    def _can_compile(self, op: OpIr) -> bool:
        return True

    def _shared(self, fused: Fused, layouts: Mapping[int, View]) -> Call:
        compile = self._compile

        def bind(binding: Binding) -> Call:
            return compile(
                Fused(tuple(map(binding.op, fused.ops)), tuple(map(binding.tensor, fused.inputs)), origin=fused.origin),
                layouts,
            )

        return self._forms.call_for((form_of(fused.ops), *layouts.values()), bind)

    def _bind(self, op: OpIr, constants: Values) -> Call:
        if type(op) is Fused or not expressions_in([op]):
            return super()._bind(op, constants)
        bind = self._table.bind_op
        return self._forms.call_for(form_of([op]), lambda binding: bind(binding.op(op)))
