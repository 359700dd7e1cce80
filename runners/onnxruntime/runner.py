"""The ONNX Runtime runner."""

import functools
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ir import DType, Graph, OpIr, TensorIr, UnsupportedOpError
from ir.dtype import Array
from ir.passes.renumber import renumbered
from ir.text import printable
from runners.cpus import cpu_count
from runners.errors import BadRunnerError
from runners.interpreter import Failures, Values
from runners.numpy import NumpyRunner
from runners.onnxruntime.kernels import has_kernel
from runners.onnxruntime.program import Program, emitted, onnxruntime
from runners.plan import Plan, StepPlan, fold_constants
from runners.runner import Runner

_SUFFIX = "ExecutionProvider"
_LONE_OPS = 128
_WORTH_THREADS = 1 << 22  # FLOPs

_log = logging.getLogger("opstream.onnxruntime")


class OnnxRuntimeRunner(Runner):
    """Lowers a graph to ONNX once, and runs it in one session. A live op gets a session of its own.

    ONNX Runtime differs from our ops on some data: a NaN in a max pool, an index out of range. The model watches for
    those, and a run that meets one is done again op by op, with NumPy's kernel for the op in doubt. So is a run
    that ONNX Runtime fails in, with a warning.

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
        self._lone = functools.lru_cache(_LONE_OPS)(self._lone_program)

    @property
    def name(self) -> str:
        base = "onnxruntime" if type(self) is OnnxRuntimeRunner else super().name
        return base if self._short == "cpu" else f"{base}:{self._short}"

    def declines(self, op: OpIr) -> str | None:
        if self._kernel_for(op):
            return None
        if any(tensor.dtype is DType.BF16 for tensor in op.inputs + op.outputs):
            return "ONNX Runtime does not compute in bf16"
        if any(not tensor.size for tensor in op.inputs + op.outputs):
            return "ONNX Runtime is not to be trusted with empty tensors"
        try:
            nodes = emitted([op], op.inputs).nodes
        except UnsupportedOpError as error:
            return str(error)
        lacking = next((node for node in nodes if not has_kernel(node)), None)
        return lacking and f"ONNX Runtime has no {lacking.kind} for {lacking.dtype}"

    def prepare(self, graph: Graph, constants: Values) -> Plan:
        if any(self._kernel_for(op) for op in graph.ops):  # A subclass's kernels must hold.
            return super().prepare(graph, constants)
        outputs = list(graph.outputs.values())
        wanted = [tensor.id for tensor in outputs]
        # Constants are folded by NumPy, which spares a session for each.
        ops = fold_constants(self._lowered_ops(graph), constants, NumpyRunner()._bind, wanted)
        steps = StepPlan(ops, map(self._bind, ops), constants, wanted)
        made = {tensor.id for op in ops for tensor in op.outputs}
        if not ops or any(map(self.declines, ops)):
            return steps
        computed = [tensor for tensor in dict.fromkeys(outputs) if tensor.id in made]
        passed_on = {handle: constants[handle] for handle in wanted if handle in constants}
        return _WholePlan(self._program(ops, computed, constants, self._threads), computed, passed_on, steps)

    def _program(
        self, ops: Sequence[OpIr], outputs: Sequence[TensorIr], constants: Values, threads: int, *, lone: bool = False
    ) -> "_Attempt":
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, threads
        if lone:  # There are many of these, and each would keep memory and spin its threads.
            options.enable_cpu_mem_arena = False
            options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        attempt = _Attempt(f"{ops[0].name} runs on numpy" if lone else f"a graph of {len(ops)} ops runs op by op")
        try:
            attempt.program = Program(ops, outputs, constants, [(self._provider, self._options)], options)
        except Exception as error:  # ONNX Runtime's errors have no base class of their own.
            attempt.warn("build", error)
        if attempt.program and self._provider not in attempt.program.providers:
            raise BadRunnerError(f"ONNX Runtime could not start {self._provider}")
        return attempt

    def _lone_program(self, op: OpIr) -> "_Attempt":
        return self._program([op], op.outputs, {}, self._threads if op.flops >= _WORTH_THREADS else 1, lone=True)

    def _bind(self, op: OpIr) -> Callable[..., Any]:
        if self._kernel_for(op) or self.declines(op):
            return super()._bind(op)

        def call(*inputs: Any) -> Any:
            (plain,) = renumbered(Graph([op], {}, {})).ops
            results = self._lone(plain)({tensor.id: value for tensor, value in zip(plain.inputs, inputs, strict=True)})
            if results is None:
                return NumpyRunner()._bind(op)(*inputs)
            return results[0] if len(results) == 1 else results

        return call


class _Attempt:
    """Calls a program, and gives None if it could not be built, fails or is in doubt. It warns of the first failure."""

    def __init__(self, fallback: str) -> None:
        self.program: Program | None = None
        self._fallback, self._warned = fallback, False

    def __call__(self, values: Values) -> list[Array] | None:
        try:
            return self.program(values) if self.program else None
        except Exception as error:
            self.warn("run", error)
            return None

    def warn(self, verb: str, error: Exception) -> None:
        if not self._warned:
            self._warned = True
            _log.warning(printable(f"{self._fallback}, since ONNX Runtime could not {verb} its model: {error}"))


class _WholePlan:
    """One session, and ``steps`` for the runs in which something is spoiled or in doubt."""

    def __init__(self, program: _Attempt, outputs: Sequence[TensorIr], passed_on: Values, steps: StepPlan) -> None:
        self._program, self._outputs, self._passed_on, self._steps = program, outputs, passed_on, steps
        self.op_count = steps.op_count

    def run(self, values: Values, failures: Failures) -> None:
        if failures or (results := self._program(values)) is None:
            self._steps.run(values, failures)
        else:
            values.update(self._passed_on)
            values.update({tensor.id: result for tensor, result in zip(self._outputs, results, strict=True)})
