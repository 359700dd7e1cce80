"""Fused ops as one step of a plan, run by a program that is built when the strides of their inputs are known."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ir.dtype import Array
from ir.lru import LruCache
from ir.passes.fusion import Fused
from runners.kernels import Call, adapted
from runners.numba import elementwise
from runners.numba.compiler.program import Builder, Linker, NotCompilableError, Program
from runners.numba.compiler.threads import Pool
from runners.numba.compiler.views import Buffer, View
from runners.numba.compiler.weights import Weights
from runners.numba.epilogue import Epilogue
from runners.numba.loops import converted, widened
from runners.numba.table import lowering_for

_MOST_LAYOUTS = 4


class Programs:
    """Keeps what ``build`` makes for each layout of its inputs, which is None where they cannot be compiled."""

    def __init__(self, build: Callable[[list[View]], Program]) -> None:
        self._build = build
        self._found: LruCache[tuple[Any, ...], Program | None] = LruCache(_MOST_LAYOUTS)

    def for_arrays(self, arrays: Sequence[Array]) -> Program | None:
        return self._lookup(tuple([array.strides for array in arrays]), lambda: list(map(View.of, arrays)))

    def for_views(self, views: Sequence[View]) -> Program | None:
        layout = tuple([tuple([stride * view.dtype.itemsize for stride in view.strides]) for view in views])
        return self._lookup(layout, lambda: views)

    def _lookup(self, layout: tuple[Any, ...], views: Callable[[], Sequence[View]]) -> Program | None:
        if (program := self._found.lookup(layout)) is None and layout not in self._found:
            try:
                program = self._build([View(Buffer(), x.dtype, x.shape, x.strides) for x in views()])
            except NotCompilableError:
                program = None
            self._found.store(layout, program)
        return program


class Compiled:
    """A function from the values of ``fused.inputs`` to those of its outputs.

    It also takes the ``Weights`` of a step, so all the steps of one form can share it. The result may go over
    ``out``, if only elementwise ops read that.

    Args:
        constants: The layouts of the inputs that are the same at each call, by position.
        fallback: Builds the same function from NumPy's kernels, for ops or data that the compiled code cannot handle.
    """

    def __init__(
        self, fused: Fused, pool: Pool, constants: Mapping[int, View], fallback: Callable[[Fused], Call]
    ) -> None:
        self._fused, self._make_fallback = fused, fallback
        self._given = [position for position in range(len(fused.inputs)) if position not in constants]
        leading = fused.ops[0].inputs if lowering_for(type(fused.ops[0])) else ()
        self._read_often = [position for position in self._given if fused.inputs[position] in leading]
        self._programs = Programs(functools.partial(_program, fused, pool, constants))
        self._fallback: Call | None = None

    def __call__(self, weights: Weights, *values: Any, out: Array | None = None) -> Any:
        if out is not None and any(values[position] is out for position in self._read_often):
            out = None
        arrays = [aligned(values[position]) for position in self._given]
        program = self._programs.for_arrays(arrays)
        results = None if program is None else program.run(arrays, weights, out)
        if results is None:
            self._fallback = self._fallback or self._make_fallback(self._fused)
            return self._fallback(*values)
        return results[0] if len(results) == 1 else results

    def link(self, weights: Weights, linker: Linker, *views: View) -> list[View]:
        """Adds the call to a larger program. ``views`` are those of the inputs that are not constants."""
        if (program := self._programs.for_views(views)) is None:
            raise NotCompilableError
        return linker.add(program, views, weights)


def aligned(value: Any) -> Array:
    array = np.asarray(value)
    return array if array.flags.aligned else array.copy()


def _program(fused: Fused, pool: Pool, constants: Mapping[int, View], given: list[View]) -> Program:
    if not all(tensor.size for op in fused.ops for tensor in op.inputs + op.outputs):
        raise NotCompilableError
    builder, others = Builder(pool), iter(given)
    views = {tensor.id: constants.get(position) or next(others) for position, tensor in enumerate(fused.inputs)}
    return builder.program(given, _lowered(builder, fused, views))


def _lowered(builder: Builder, fused: Fused, views: dict[int, View]) -> list[View]:
    first, *rest = fused.ops
    lowering = lowering_for(type(first))
    if lowering is None:
        return [elementwise.chain(builder, fused.ops, views)]

    def fuse(epilogue: Epilogue) -> Epilogue:
        out = View.empty(epilogue.out.shape, fused.outputs[0].dtype.numpy, epilogue.out.order)
        epilogue = Epilogue((out, *epilogue.views[1:]), epilogue.steps)
        return elementwise.extended(builder, rest, views, first.outputs[0], epilogue)

    call = adapted(functools.partial(lowering.function, builder), first)
    inputs = [views[x.id] if lowering.reads_half else widened(builder, views[x.id]) for x in first.inputs]
    results = call(*inputs, fuse=fuse) if lowering.takes_epilogue else call(*inputs)
    pairs = zip([results] if isinstance(results, View) else results, fused.outputs, strict=True)
    return [converted(builder, result, tensor.dtype.numpy) for result, tensor in pairs]
