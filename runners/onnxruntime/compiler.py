"""How the ONNX Runtime runner prepares a graph."""

import functools
import weakref
from collections.abc import Callable, Mapping, Sequence

import attrs
import numpy as np

from ir import Graph, OpIr
from ir.passes.renumber import renumbered
from ir.template import SizedGraph
from ir.weights import SHARED_BYTES
from runners.compiler import GraphCompiler
from runners.interpreter import Failures, Values
from runners.kernels import Call
from runners.numpy import NumpyRunner
from runners.onnxruntime.model import Attempt
from runners.plan import Plan, TieredPlan
from runners.runner import Runner

NUMPY = NumpyRunner()
"""Computes what is not worth a session, or cannot be left to one."""


class OnnxCompiler(GraphCompiler):
    def __init__(self, runner: Runner, model: Callable[..., Attempt]) -> None:
        super().__init__(runner)
        self._model = model

    def _evaluator(self, op: OpIr) -> Call:
        """NumPy folds constants, which spares a session for each."""
        return super()._evaluator(op) if self._kernel(op) else NUMPY.bind_op(op)

    def plan(self, graph: Graph, constants: Values) -> Plan:
        steps = super().plan(graph, constants)
        if not graph.ops or any(self._kernel(op) or not self.takes(op) for op in graph.ops):
            return steps
        if not isinstance(graph, SizedGraph):
            return self._model_plan(graph, constants, steps, {})
        # A size's session takes the large weights as inputs. It is slower, but has no copy of them.
        large = {handle: value for handle, value in constants.items() if value.nbytes >= SHARED_BYTES}
        fed = {handle: self.transform(np.ascontiguousarray, [value]) for handle, value in large.items()}
        lean = self._model_plan(graph, constants, steps, fed, lean=True)
        if not large:
            return lean
        copy: _PackedCopy = self.derive(_PackedCopy, [max(large.values(), key=np.size)], _PackedCopy)

        def packed() -> Plan | None:
            if copy.model() is not None:
                return None
            plan = self._model_plan(graph, constants, steps, {})
            copy.model = weakref.ref(plan.model)
            return plan

        return TieredPlan(lean, packed)

    def _model_plan(
        self, graph: Graph, constants: Values, steps: Plan, fed: Values, *, lean: bool = False
    ) -> "_ModelPlan":
        """ONNX Runtime packs its own copy of the constants that are not ``fed``, so equal graphs share a session."""
        made = {tensor.id for op in graph.ops for tensor in op.outputs}
        computed = {name: tensor for name, tensor in graph.outputs.items() if tensor.id in made}
        plain = renumbered(Graph(graph.ops, graph.inputs, computed))
        ids = {ours.id: its.id for ours, its in zip(graph.inputs.values(), plain.inputs.values(), strict=True)}
        given = {ours: its for ours, its in ids.items() if ours in fed or ours not in constants}
        weights = {its: constants[ours] for ours, its in ids.items() if ours not in given}
        outputs = dict(zip([tensor.id for tensor in computed.values()], plain.outputs.values(), strict=True))
        build = functools.partial(self._model, plain.ops, list(outputs.values()), weights, lean=lean)
        model = self.derive((repr(plain.ops), lean, *outputs.values(), *weights), list(weights.values()), build)
        return _ModelPlan(model, given, list(outputs), constants | fed, steps, steps.op_count)


@attrs.define(eq=False)
class _PackedCopy:
    """Finds the one session, among those of a graph's sizes, that has packed the weights: the first to run twice."""

    model: Callable[[], Attempt | None] = lambda: None


@attrs.define
class _ModelPlan:
    """One session, and ``steps`` for the runs in which an input has failed or a guard has tripped."""

    model: Attempt
    inputs: Mapping[int, int]  # From the graph's ids to the model's.
    outputs: Sequence[int]
    constants: Values  # Some may be the model's inputs, and some the graph's outputs.
    steps: Plan
    op_count: int

    def run(self, values: Values, failures: Failures) -> None:
        values.update(self.constants)
        if failures or (results := self.model({its: values[ours] for ours, its in self.inputs.items()})) is None:
            self.steps.run(values, failures)
        else:
            values.update(zip(self.outputs, results, strict=True))
