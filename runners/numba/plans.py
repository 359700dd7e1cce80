"""How the compiled runner prepares a graph: which ops it fuses and links, and which steps share a program."""

import functools
import itertools
from collections.abc import Callable, Container, Hashable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from ir import DType, Graph, LayerNormOpIr, OpIr, RmsNormOpIr
from ir.dim import possibly, same
from ir.dtype import Array
from ir.forms import form_of
from ir.passes.fusion import Fused, parts_of
from runners.compiler import GraphCompiler
from runners.interpreter import Shortcut, Values
from runners.kernels import Call
from runners.numba.compiled import Compiled, aligned
from runners.numba.compiler.machine import TARGET
from runners.numba.compiler.threads import Pool
from runners.numba.compiler.views import View, operand_at
from runners.numba.compiler.weights import Weights
from runners.numba.elementwise import is_fusible
from runners.numba.linking import Link, Linked, LinkedCall, Wiring, linked
from runners.numba.panels import fits_bf16
from runners.numba.shape import Viewing, link_view
from runners.numba.table import lowering_for
from runners.plan import Plan, count_of, steps_of
from runners.runner import Runner
from runners.updates import find_updates

CALL_COST = 2048  # The arithmetic that takes as long as one call of NumPy.
_NUMPY_CALLS: dict[type[OpIr], int] = {LayerNormOpIr: 15, RmsNormOpIr: 15}  # For kernels that make many.

Compile: TypeAlias = Callable[[Fused, Mapping[int, View]], Compiled]
"""Takes some ops, and the layouts of their constant inputs."""

AtSize: TypeAlias = Callable[[Any], Any]
"""Gives an op or a tensor with numbers in place of its named sizes."""


class NumbaCompiler(GraphCompiler):
    """For one graph."""

    def __init__(self, runner: Runner, pool: Pool, least_work: int, compile: Compile) -> None:
        super().__init__(runner)
        self._pool, self._least_work, self._compile = pool, least_work, compile
        self._by_form: dict[Hashable, Any] = {}

    def plan(self, graph: Graph, constants: Values) -> Plan:
        plan = super().plan(type(graph)(self._linked(graph, constants), graph.inputs, graph.outputs), constants)
        plan.op_count = count_of(graph.ops)
        return plan

    def is_fusible(self, op: OpIr) -> bool:
        return is_fusible(op) and self._can_compile(op)

    def takes_epilogue(self, op: OpIr) -> bool:
        lowering = lowering_for(type(op))
        return bool(lowering and lowering.takes_epilogue)

    def compiles(self, op: OpIr, constants: Container[int]) -> bool:
        lowering = lowering_for(type(op))
        return (lowering.suits(op, constants) if lowering else is_fusible(op)) and self._can_compile(op)

    def has_enough_work(self, ops: Sequence[OpIr]) -> bool:
        """For less, NumPy is quicker to call, and has nothing to compile."""
        costs = (op.flops + CALL_COST * _NUMPY_CALLS.get(type(op), 1) for op in ops)
        return any(possibly(work >= self._least_work) for work in itertools.accumulate(costs))

    def bind_fused(self, fused: Fused, constants: Values) -> Call:
        compiled, weights = self._compiled(fused, constants)
        return functools.partial(compiled, weights)

    def _compiled(self, fused: Fused, constants: Values) -> tuple[Compiled, Weights]:
        arrays = {at: self._aligned(constants[x.id]) for at, x in enumerate(fused.inputs) if x.id in constants}
        weights = {position: operand_at(position, fits_bf16(array)) for position, array in arrays.items()}
        layouts = {position: View.of(array, weights[position]) for position, array in arrays.items()}
        operands = {weights[position]: array for position, array in arrays.items()}
        compile = self._compile

        def make(at_size: AtSize) -> Compiled:
            return compile(Fused(*(tuple(map(at_size, part)) for part in (fused.ops, fused.inputs))), layouts)

        return self._shared((form_of(fused.ops), *layouts.values()), make), Weights(operands, self._pool, self.derive)

    def _shared(self, form: Hashable, make: Callable[[AtSize], Any]) -> Any:
        """What ``make`` gives, which serves all steps of one form."""
        return self._by_form.get(form) or self._by_form.setdefault(form, self._sized(make))

    def _sized(self, make: Callable[[AtSize], Any]) -> Any:
        """What ``make`` gives at the size that runs. This graph has only one."""
        return make(lambda unchanged: unchanged)

    def _aligned(self, value: Array) -> Array:
        return value if aligned(value) is value else self.derive(aligned, [value], functools.partial(aligned, value))

    def _can_compile(self, op: OpIr) -> bool:
        tensors = op.inputs + op.outputs
        is_readable = TARGET.converts_f16 or all(tensor.dtype is not DType.F16 for tensor in tensors)
        return is_readable and self.is_built_in(op) and all(possibly(tensor.size > 0) for tensor in tensors)

    def _can_overwrite(self, op: OpIr) -> bool:
        if type(op) is not Fused:
            return super()._can_overwrite(op)
        if (lowering := lowering_for(type(first := op.ops[0]))) is None:
            return True
        return lowering.in_place and any(same(x.shape, op.outputs[0].shape) for x in {*op.inputs} - {*first.inputs})

    def _linked(self, graph: Graph, constants: Values) -> Iterator[OpIr]:
        """The graph's ops, with each run of compiled ones linked. An update in place stays a step of its own."""
        updates = {update.position for update in find_updates(graph, constants, self._can_overwrite)}
        last_reads = {tensor.id: position for position, op in enumerate(graph.ops) for tensor in op.inputs}
        last_reads |= {tensor.id: len(graph.ops) for tensor in graph.outputs.values()}

        def is_linkable(position: int) -> bool:
            op = graph.ops[position]
            return position not in updates and (
                type(op) is Fused or (isinstance(op, Viewing) and self._can_compile(op))
            )

        for links, group in itertools.groupby(range(len(graph.ops)), is_linkable):
            positions = list(group)
            run = [graph.ops[position] for position in positions]
            plain = [part for op in run for part in parts_of(op)]
            if not links:
                yield from run
            elif self.has_enough_work(plain):
                read_later = {x.id for op in run for x in op.outputs if last_reads.get(x.id, 0) > positions[-1]}
                yield from linked(run, read_later)
            else:
                yield from plain

    def _bind(self, op: OpIr, constants: Values) -> Call:
        if type(op) is Linked:
            calls, links = zip(*[self._part(part, constants) for part in op.ops], strict=True)
            wiring, pool = Wiring(op, links, constants), self._pool
            steps = steps_of(op.ops, calls, [tensor.id for tensor in op.inputs + op.outputs])
            return Shortcut(self._sized(lambda at_size: LinkedCall(wiring, pool)), steps)
        return self.bind_fused(op, constants) if type(op) is Fused else super()._bind(op, constants)

    def _part(self, op: OpIr, constants: Values) -> tuple[Call, Link]:
        if type(op) is Fused:
            compiled, weights = self._compiled(op, constants)
            return functools.partial(compiled, weights), functools.partial(compiled.link, weights)
        link = self._shared((Viewing, form_of([op])), lambda at_size: functools.partial(link_view, at_size(op)))
        return self._bind(op, constants), link
