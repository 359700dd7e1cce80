"""The ONNX Runtime runner."""

import functools
import logging
import os
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from ir import DType, Graph, OpIr, TensorIr, UnsupportedOpError
from ir.dtype import Array
from ir.forms import form_of
from ir.lru import LruCache
from ir.passes.renumber import renumbered
from ir.template import SizedGraph
from ir.text import printable
from ir.weights import SHARED_BYTES
from runners.compiler import GraphCompiler
from runners.cpus import cpu_count
from runners.errors import BadRunnerError
from runners.interpreter import Failures, Values
from runners.kernels import Call
from runners.numpy import NumpyRunner
from runners.onnxruntime.kernels import has_kernel
from runners.onnxruntime.model import Model, emitted, onnxruntime
from runners.plan import Plan, TieredPlan
from runners.runner import Runner
from runners.table import KERNEL_FOR

_SUFFIX = "ExecutionProvider"
_MOST_LIVE = 128
_MOST_FORMS = 512
_WORTH_THREADS = 1 << 22  # FLOPs
_NUMPY = NumpyRunner()

_log = logging.getLogger("opstream.onnxruntime")


class OnnxRuntimeRunner(Runner):
    """Lowers a graph to ONNX once, and runs it in one session. A live op gets a session of its own.

    ONNX Runtime differs from our ops on some data: a NaN in a max pool, an index out of range. The model has guards
    for those, and a run that meets one is done again op by op, with NumPy's kernel for that op. So is a run in which
    ONNX Runtime fails, with a warning.

    Args:
        provider: An execution provider, such as ``"cuda"`` or ``"CUDAExecutionProvider"``.
        options: That provider's options.
        threads: For one graph; 0 leaves it to ONNX Runtime, unless the process may use only some of the cores.
    """

    def __init__(self, provider: str = "cpu", options: Mapping[str, str] | None = None, *, threads: int = 0) -> None:
        available = {name.removesuffix(_SUFFIX).lower(): name for name in onnxruntime.get_available_providers()}
        self._short = provider.lower().removesuffix(_SUFFIX.lower())
        if self._short not in available:
            raise BadRunnerError(f"this ONNX Runtime has no provider {provider!r}; it has {', '.join(available)}")
        if not threads and (usable := cpu_count()) < (os.cpu_count() or 1):
            threads = usable
        self._provider, self._threads = available[self._short], threads
        self._options = ({"use_tf32": "0"} if self._short == "cuda" else {}) | dict(options or {})
        self._live_model = functools.lru_cache(_MOST_LIVE)(self._model_of_op)
        self._objections = LruCache[Hashable, str](_MOST_FORMS)

    @property
    def name(self) -> str:
        base = "onnxruntime" if type(self) is OnnxRuntimeRunner else super().name
        return base if self._short == "cpu" else f"{base}:{self._short}"

    def declines(self, op: OpIr) -> str | None:
        if KERNEL_FOR[type(self), type(op)]:
            return None
        if (reason := self._objections.lookup(form := form_of([op]))) is None:
            self._objections.store(form, reason := self._objection(op) or "")
        return reason or None

    def _objection(self, op: OpIr) -> str | None:
        if any(tensor.dtype is DType.BF16 for tensor in op.inputs + op.outputs):
            return "ONNX Runtime does not compute in bf16"
        if any(not tensor.size for tensor in op.inputs + op.outputs):
            return "ONNX Runtime is not to be trusted with empty tensors"
        try:
            nodes = emitted([op], op.inputs, {}).nodes
        except UnsupportedOpError as error:
            return str(error)
        lacking = next((node for node in nodes if not has_kernel(node)), None)
        return lacking and f"ONNX Runtime has no {lacking.kind} for {lacking.dtype}"

    def bind_op(self, op: OpIr) -> Call:
        if KERNEL_FOR[type(self), type(op)] or self.declines(op):
            return super().bind_op(op)

        def call(*inputs: Any) -> Any:
            (plain,) = renumbered(Graph([op], {}, {})).ops
            values = {tensor.id: value for tensor, value in zip(plain.inputs, inputs, strict=True)}
            if (results := self._live_model(plain)(values)) is None:
                return _NUMPY.bind_op(op)(*inputs)
            return results[0] if len(results) == 1 else results

        return call

    def _graph_compiler(self) -> GraphCompiler:
        return _OnnxCompiler(self, functools.partial(self._model, threads=self._threads))

    def _model(
        self,
        ops: Sequence[OpIr],
        outputs: Sequence[TensorIr],
        constants: Values,
        threads: int,
        *,
        live: bool = False,
        lean: bool = False,
    ) -> "_Attempt":
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, threads
        if live or lean:  # There are many of these, and each would keep memory and spin its threads.
            options.enable_cpu_mem_arena = False
            options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        fallback = f"{ops[0].name} runs on numpy" if live else f"a graph of {len(ops)} ops runs op by op"
        attempt = _Attempt(fallback, sum(array.nbytes for array in constants.values()))
        try:
            attempt.model = Model(ops, outputs, constants, [(self._provider, self._options)], options)
        except Exception as error:  # ONNX Runtime's errors have no base class of their own.
            attempt.warn("build", error)
        if attempt.model and self._provider not in attempt.model.providers:
            raise BadRunnerError(f"ONNX Runtime could not start {self._provider}")
        return attempt

    def _model_of_op(self, op: OpIr) -> "_Attempt":
        return self._model([op], op.outputs, {}, self._threads if op.flops >= _WORTH_THREADS else 1, live=True)


class _Attempt:
    """Calls a model, and gives None if it could not be built, fails or trips a guard. It warns of the first failure."""

    def __init__(self, fallback: str, nbytes: int) -> None:
        self.nbytes = nbytes  # Of the copy that ONNX Runtime makes of the weights.
        self.model: Model | None = None
        self._fallback, self._warned = fallback, False

    def __call__(self, values: Values) -> list[Array] | None:
        try:
            return self.model(values) if self.model else None
        except Exception as error:
            self.warn("run", error)
            return None

    def warn(self, verb: str, error: Exception) -> None:
        if not self._warned:
            self._warned = True
            _log.warning(printable(f"{self._fallback}, since ONNX Runtime could not {verb} its model: {error}"))


class _OnnxCompiler(GraphCompiler):
    def __init__(self, runner: Runner, model: Callable[..., _Attempt]) -> None:
        super().__init__(runner)
        self._model = model

    def _evaluator(self, op: OpIr) -> Call:
        """NumPy folds constants, which spares a session for each."""
        return super()._evaluator(op) if self._kernel(op) else _NUMPY.bind_op(op)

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

    model: Callable[[], _Attempt | None] = lambda: None


@attrs.define
class _ModelPlan:
    """One session, and ``steps`` for the runs in which an input has failed or a guard has tripped."""

    model: _Attempt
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
