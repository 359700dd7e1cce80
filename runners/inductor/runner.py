"""The runner, and its plans."""

import collections
import logging
from collections.abc import Collection
from typing import TypeAlias

import torch

import ir
from ir import Graph, OpIr
from ir.template import SizedGraph
from ir.tensor import Shape
from ir.text import printable
from runners.compiler import GraphCompiler
from runners.inductor.compiling import Compiled, compile_function
from runners.interpreter import Failures, Values
from runners.plan import Plan, TieredPlan
from runners.torch.arrays import DTYPES
from runners.torch.compiler import PARTIAL_WRITES, TorchCompiler
from runners.torch.function import GraphFunction
from runners.torch.runner import TorchRunner

MAX_COMPILED_SIZES = 16

_CompiledSizes: TypeAlias = dict[int, set[tuple[Shape, ...]]]  # The shapes of inputs, by a hash of the ops' names.

_log = logging.getLogger("opstream.inductor")


class InductorRunner(TorchRunner):
    """Has Inductor, the compiler of ``torch.compile``, compile each graph that it replays. Live ops are not compiled.

    It takes the arguments of ``TorchRunner``.
    """

    def __init__(self, device: str | torch.device = "cpu", *, tf32: bool = False) -> None:
        super().__init__(device, tf32=tf32)
        self._defers = True  # A trace has no values to check, even on the CPU.
        self._compiled_sizes: _CompiledSizes = collections.defaultdict(set)

    @property
    def name(self) -> str:
        if type(self) is not InductorRunner:
            return super().name
        return "inductor" if self._device.type == "cpu" else f"inductor:{self._device}"

    def _graph_compiler(self) -> GraphCompiler:
        compiler = _InductorCompiler(self, self._device, self._keeps_half, cuda_graphs=self._uses_cuda_graphs)
        compiler.compiled_sizes = self._compiled_sizes
        return compiler


class _InductorCompiler(TorchCompiler):
    compiled_sizes: _CompiledSizes

    def plan(self, graph: Graph, constants: Values) -> Plan:
        if not isinstance(graph, SizedGraph):
            return super().plan(graph, constants)
        return TieredPlan(super()._steps(graph, constants, ()), lambda: self._plan_of_size(graph, constants))

    def _plan_of_size(self, graph: Graph, constants: Values) -> Plan | None:
        """PyTorch never unloads compiled code, so only a few sizes of a graph get any."""
        sizes = self.compiled_sizes[hash(tuple(op.name for op in graph.ops))]
        shapes = tuple(tensor.shape for tensor in graph.inputs.values() if tensor.id not in constants)
        if shapes not in sizes and len(sizes) >= MAX_COMPILED_SIZES:
            return None
        sizes.add(shapes)
        return super().plan(graph, constants)

    def _ownership(self) -> None:
        """A trace has no memory to ask about."""

    def _steps(self, graph: Graph, constants: Values, owned: Collection[int]) -> Plan:
        steps = super()._steps(graph, constants, owned)
        if unfit := next((op for op in graph.ops if not self._is_traceable(op)), None):
            _log.warning(printable(f"Inductor cannot trace the kernel of {unfit.name}, so a graph runs uncompiled"))
            return steps
        function = GraphFunction(graph, constants, self._device)
        tensors = {tensor.id: tensor for tensor in graph.inputs.values()}
        # The constants are arguments too, or the compiler would keep copies of its own.
        handles, weights = [*constants, *function.inputs], list(constants.values())
        traced = super()._steps(graph, {}, owned)
        try:
            examples = [
                torch.zeros(tensor.shape, dtype=DTYPES[tensor.dtype], device=self._device)
                for tensor in map(tensors.__getitem__, function.inputs)
            ]
            compiled = compile_function(
                lambda *values: function.results(traced, dict(zip(handles, values, strict=True))), [*weights, *examples]
            )
        except Exception as error:
            reason = printable(str(error).strip().partition("\n")[0])
            _log.warning("Inductor failed, so a graph runs uncompiled: %s: %s", type(error).__name__, reason)
            _log.debug("Inductor's whole error", exc_info=True)
            return steps
        return _CompiledPlan(compiled, weights, function, steps)

    def _is_traceable(self, op: OpIr) -> bool:
        """A user's kernel may do more than its trace would show."""
        kernel = self._kernel(op)
        return (kernel is None or kernel.built_in) and not isinstance(op, ir.DeformConv2dBackwardOpIr)

    def _works_in_place(self, op: OpIr) -> bool:
        """Inductor reuses its own memory. It must be told only of the inputs that it may write over."""
        return isinstance(op, PARTIAL_WRITES)


class _CompiledPlan:
    """If an input is missing, ``steps`` computes the outputs that do not need it."""

    def __init__(self, compiled: Compiled, weights: list[torch.Tensor], function: GraphFunction, steps: Plan) -> None:
        self.op_count = steps.op_count
        self._compiled, self._weights, self._function, self._steps = compiled, weights, function, steps

    def run(self, values: Values, failures: Failures) -> None:
        if failures:
            self._steps.run(values, failures)
            return
        results = self._compiled(*self._weights, *(values[handle].contiguous() for handle in self._function.inputs))
        self._function.deliver(results, self._function.inherited(values), values)
