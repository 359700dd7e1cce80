"""Links the compiled steps of a plan into one program, so that Python and the pool's start are paid for once."""

import functools
from collections.abc import Callable, Collection, Container, Iterator, Sequence
from typing import Any, TypeAlias

import attrs

from ir import OpIr, TensorIr
from ir.passes.fusion import Fused
from ir.passes.liveness import without_dead_ops
from runners.numba.compiled import Programs, aligned
from runners.numba.compiler.program import Linker, NotCompilableError, Program
from runners.numba.compiler.threads import Pool
from runners.numba.compiler.views import View

Link: TypeAlias = Callable[..., list[View]]
"""Takes a linker and views of an op's inputs, but for the constants of a ``Fused``. It gives views of the outputs."""


@attrs.frozen
class Linked(OpIr):
    """Stands in a plan for ``ops``, which are fused or only make views. Its results are all new memory."""

    name = "linked"
    ops: tuple[OpIr, ...]
    operands: tuple[TensorIr, ...]
    results: tuple[TensorIr, ...]

    @property
    def inputs(self) -> tuple[TensorIr, ...]:
        return self.operands

    @property
    def outputs(self) -> tuple[TensorIr, ...]:
        return self.results


def linked(run: Sequence[OpIr], wanted: Container[int]) -> Iterator[OpIr]:
    """Ops that give those results of ``run`` that are ``wanted``. NumPy makes the views among them, afterwards."""
    after: list[OpIr] = []
    viewed: set[int] = set()
    for op in reversed(run):
        if type(op) is not Fused and any(out.id in wanted or out.id in viewed for out in op.outputs):
            after.append(op)
            viewed.add(op.inputs[0].id)
    results = [out for op in run if type(op) is Fused for out in op.outputs if out.id in wanted or out.id in viewed]
    ops = without_dead_ops(run, [out.id for out in results])
    made = {out.id for op in ops for out in op.outputs}
    operands = dict.fromkeys(tensor for op in ops for tensor in op.inputs if tensor.id not in made)
    yield from [Linked(tuple(ops), tuple(operands), tuple(results), origin=ops[0].origin)] if len(ops) > 1 else ops
    yield from reversed(after)


class LinkedCall:
    """A function from the values of ``op.inputs`` to those of its outputs. It raises where a step would fall back."""

    def __init__(self, wiring: "Wiring", pool: Pool) -> None:
        self._given = wiring.given
        self._programs = Programs(functools.partial(wiring.program, pool))

    def __call__(self, *values: Any) -> Any:
        arrays = [aligned(values[position]) for position in self._given]
        program = self._programs.for_arrays(arrays)
        if program is None or (results := program.run(arrays, {})) is None:
            raise NotCompilableError
        return results[0] if len(results) == 1 else results


class Wiring:
    """Which handles each part of a ``Linked`` takes and gives. That is the same at all sizes.

    Attributes:
        given: The positions of the inputs that some part needs a view of.
    """

    def __init__(self, op: Linked, links: Sequence[Link], constants: Collection[int]) -> None:
        self._parts = [
            (link, [x.id for x in part.inputs if type(part) is not Fused or x.id not in constants], part.outputs)
            for link, part in zip(links, op.ops, strict=True)
        ]
        read = {handle for _, sources, _ in self._parts for handle in sources}
        self.given = [position for position, tensor in enumerate(op.inputs) if tensor.id in read]
        self._inputs, self._outputs = [op.inputs[position].id for position in self.given], op.outputs

    def program(self, pool: Pool, inputs: list[View]) -> Program:
        linker, views = Linker(pool), dict(zip(self._inputs, inputs, strict=True))
        for link, sources, outputs in self._parts:
            for tensor, view in zip(outputs, link(linker, *map(views.__getitem__, sources)), strict=True):
                views[tensor.id] = view
        return linker.program(inputs, [views[tensor.id] for tensor in self._outputs])
