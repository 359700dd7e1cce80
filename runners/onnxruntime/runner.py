"""The ONNX Runtime runner."""

import functools
import numbers
import os
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from ir import DType, Graph, OpIr, TensorIr, UnsupportedOpError
from ir.forms import form_of
from ir.lru import LruCache
from ir.passes.renumber import renumbered
from runners.compiler import GraphCompiler
from runners.cpus import cpu_count
from runners.errors import BadRunnerError
from runners.interpreter import Values
from runners.kernels import Call
from runners.onnxruntime.compiler import NUMPY, OnnxCompiler
from runners.onnxruntime.kernels import has_kernel
from runners.onnxruntime.model import Attempt, Model, emitted, onnxruntime
from runners.runner import Runner
from runners.table import KERNEL_FOR

_SUFFIX = "ExecutionProvider"
_MOST_LIVE = 128
_MOST_FORMS = 512
_WORTH_THREADS = 1 << 22  # FLOPs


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
        self._short = str(provider).lower().removesuffix(_SUFFIX.lower())
        if self._short not in available:
            raise BadRunnerError(f"this ONNX Runtime has no provider {provider!r}; it has {', '.join(available)}")
        if threads and not isinstance(threads, numbers.Integral):
            raise BadRunnerError(f"threads must be a whole number, not {threads!r}")
        if not threads and (usable := cpu_count()) < (os.cpu_count() or 1):
            threads = usable
        self._provider, self._threads = available[self._short], threads
        self._options = ({"use_tf32": "0"} if self._short == "cuda" else {}) | dict(options or {})
        self._live = LruCache[OpIr, Attempt](_MOST_LIVE)
        self._objections = LruCache[Hashable, str](_MOST_FORMS)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle, as for a Dask worker, has the settings and none of the sessions."""
        return vars(self) | {"_live": LruCache(_MOST_LIVE), "_objections": LruCache(_MOST_FORMS)}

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
                return NUMPY.bind_op(op)(*inputs)
            return results[0] if len(results) == 1 else results

        return call

    def _graph_compiler(self) -> GraphCompiler:
        return OnnxCompiler(self, functools.partial(self._model, threads=self._threads))

    def _model(
        self,
        ops: Sequence[OpIr],
        outputs: Sequence[TensorIr],
        constants: Values,
        threads: int,
        *,
        live: bool = False,
        lean: bool = False,
    ) -> Attempt:
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, threads
        if live or lean:  # There are many of these, and each would keep memory and spin its threads.
            options.enable_cpu_mem_arena = False
            options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        fallback = f"{ops[0].name} runs on numpy" if live else f"a graph of {len(ops)} ops runs op by op"
        attempt = Attempt(fallback, sum(array.nbytes for array in constants.values()))
        try:
            attempt.model = Model(ops, outputs, constants, [(self._provider, self._options)], options)
        except Exception as error:  # ONNX Runtime's errors have no base class of their own.
            attempt.warn("build", error)
        if attempt.model and self._provider not in attempt.model.providers:
            raise BadRunnerError(f"ONNX Runtime could not start {self._provider}")
        return attempt

    def _live_model(self, op: OpIr) -> Attempt:
        if (model := self._live.lookup(op)) is None:
            threads = self._threads if op.flops >= _WORTH_THREADS else 1
            self._live.store(op, model := self._model([op], op.outputs, {}, threads, live=True))
        return model
