"""A runner's second job: turning a graph into a plan. A built-in runner has a subclass, for what is special to it."""

import functools
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from typing import Any

import attrs
import numpy as np

from ir import Graph, OpIr
from ir.dtype import Array
from ir.passes.computation import Computation, Target
from ir.passes.liveness import last_uses
from ir.passes.pipeline import run_passes
from ir.passes.subexpressions import expression_of
from ir.weights import cache_of
from runners.errors import RefusedError
from runners.gate import current
from runners.interpreter import Values
from runners.kernels import Call, Kernel
from runners.plan import Plan, StepPlan
from runners.table import KERNEL_FOR, KernelTable
from runners.updates import Ownership, UpdatingPlan, find_updates


class GraphCompiler(Target):
    """Answers the passes' questions from a table of kernels. What it makes of constants is shared between graphs."""

    def __init__(self, table: KernelTable) -> None:
        self._table = table

    def optimized(self, graph: Graph, constants: Values, passes: Collection[str]) -> Graph:
        free = {name: tensor for name, tensor in graph.inputs.items() if tensor.id not in constants}
        ops = run_passes(passes, Computation(graph.ops, _output_ids(graph), constants, self))
        read = [*(tensor for op in ops for tensor in op.inputs), *graph.outputs.values()]
        bound = {f"constant {tensor.id}": tensor for tensor in read if tensor.id in constants}
        return type(graph)(ops, bound | free, graph.outputs)

    def plan(self, graph: Graph, constants: Values) -> Plan:
        """For a graph that is optimized."""
        return self._steps(graph, constants, ())

    def takes(self, op: OpIr) -> bool:
        return not self._table.declines(op)

    def is_built_in(self, op: OpIr) -> bool:
        return (kernel := self._kernel(op)) is not None and kernel.built_in

    def evaluate(self, op: OpIr, inputs: Sequence[Any]) -> list[Any] | None:
        if current.gate:
            current.gate.wait()
        recipe = self._kernel(op), expression_of(op.rewired(lambda tensor: attrs.evolve(tensor, id=0)))
        run = functools.cache(lambda: self._evaluator(op)(*inputs))

        def output(position: int) -> Any:
            return run() if len(op.outputs) == 1 else run()[position]

        try:
            return [self.derive((recipe, at), inputs, functools.partial(output, at)) for at in range(len(op.outputs))]
        except RefusedError:  # A memory limit refuses the whole graph, which frees what it has folded so far.
            raise
        except Exception:
            return None

    def transform(self, function: Callable[..., Array], constants: Sequence[Any], **options: Hashable) -> Any:
        def make() -> Any:
            with np.errstate(all="ignore"):
                return self._table.upload(function(*map(self.download, constants), **options))

        return self.derive((function, *options.items()), constants, make)

    def derive(self, recipe: Hashable, sources: Sequence[Any], make: Callable[[], Any]) -> Any:
        """``make()``, unless the runner already has what this recipe made of these constants."""
        return cache_of(self._table).derive(recipe, sources, make, self)

    def peek(self, constant: Any) -> Array | None:
        return self.download(constant)

    def download(self, value: Any) -> Array:
        return self._table.download(value)

    def share_memory(self, value: Any, source: Any) -> bool:
        return isinstance(value, np.ndarray) and isinstance(source, np.ndarray) and np.may_share_memory(value, source)

    def _kernel(self, op: OpIr) -> Kernel | None:
        """The kernel that will run ``op``, if one does."""
        kernel = KERNEL_FOR[type(self._table), type(op)]
        return kernel if kernel and self.takes(op) else None

    def _evaluator(self, op: OpIr) -> Call:
        return self._table.bind_op(op)

    def _bind(self, op: OpIr, constants: Values) -> Call:
        return self._table.bind_op(op)

    def _steps(self, graph: Graph, constants: Values, owned: Collection[int]) -> Plan:
        """A plan that may always write over the ``owned`` inputs, and over others when nothing else can see them."""
        steps = graph.ops, self._calls(graph, constants, owned), constants, _output_ids(graph)
        if (ownership := self._ownership()) and (updates := find_updates(graph, constants, self._can_overwrite)):
            return UpdatingPlan(*steps, updates, ownership)
        return StepPlan(*steps)

    def _ownership(self) -> Ownership | None:
        """What tells whether a plan alone has a value, if anything can."""
        return Ownership()

    def _can_overwrite(self, op: OpIr) -> bool:
        """Whether the op's call takes ``out``, and gives either that or new memory."""
        kernel = self._kernel(op)
        return kernel is not None and kernel.in_place and bool(op.outputs[0].shape) and self._works_in_place(op)

    def _works_in_place(self, op: OpIr) -> bool:
        """For an op whose kernel can. A widened one has only copies of its inputs to write over."""
        kernel = self._kernel(op)
        is_native = kernel is not None and kernel.built_in and not kernel.widens
        return is_native or not any(tensor.dtype.is_half for tensor in op.inputs)

    def _calls(self, graph: Graph, constants: Values, owned: Collection[int] = ()) -> Iterator[Call]:
        """Binds each op, so that it writes over an input where that is at its last use and nothing else can see it.

        Args:
            owned: The graph's inputs that the plan may write over too.
        """
        exclusive = set(owned)
        for op, last in zip(graph.ops, last_uses(graph.ops, _output_ids(graph)), strict=True):
            kernel, call = self._kernel(op), self._bind(op, constants)
            if kernel is None or not kernel.allocates:
                exclusive.difference_update(tensor.id for tensor in op.inputs)
            else:
                out = op.outputs[0]
                spare = [x for x in last if x.id in exclusive and (x.shape, x.dtype) == (out.shape, out.dtype)]
                if spare and self._can_overwrite(op):
                    call = _overwriting(call, op.inputs.index(spare[0]), len(op.inputs))
                exclusive.update(tensor.id for tensor in op.outputs)
            yield call


def _output_ids(graph: Graph) -> list[int]:
    return [tensor.id for tensor in graph.outputs.values()]


def _overwriting(call: Call, position: int, count: int) -> Call:
    if count == 1:
        return lambda x, out=None: call(x, out=x)
    return lambda *values, out=None: call(*values, out=values[position] if out is None else out)
