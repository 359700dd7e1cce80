"""Fused ops as one step of a plan, run by a program that is built when the strides of their inputs are known."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ir.dtype import Array
from ir.lru import LruCache
from ir.passes.fusion import Fused
from runners.kernels import Call, adapted
from runners.numba import elementwise
from runners.numba.compiler.program import Builder, NotCompilableError, Program, Weights
from runners.numba.compiler.threads import Pool
from runners.numba.compiler.views import Buffer, View
from runners.numba.epilogue import Epilogue
from runners.numba.table import lowering_for, takes_epilogue

_MOST_LAYOUTS = 4


class Compiled:
    """A function from the values of ``fused.inputs`` to those of its outputs, with f32 in place of half precision.

    It also takes the ``Weights`` of a step, so all the steps of one form can share it. The result may go over
    ``out``, if only elementwise ops read that.

    Args:
        constants: The layouts of the inputs that are the same at each call, by position.
        fallback: Builds the same function from NumPy's kernels, for ops or data that the compiled code cannot handle.
    """

    def __init__(
        self, fused: Fused, pool: Pool, constants: Mapping[int, View], fallback: Callable[[Fused], Call]
    ) -> None:
        self._fused, self._pool, self._constants, self._make_fallback = fused, pool, constants, fallback
        self._given = [position for position in range(len(fused.inputs)) if position not in constants]
        leading = fused.ops[0].inputs if lowering_for(type(fused.ops[0])) else ()
        self._read_often = [position for position in self._given if fused.inputs[position] in leading]
        self._programs: LruCache[tuple[Any, ...], Program | None] = LruCache(_MOST_LAYOUTS)
        self._fallback: Call | None = None

    def __call__(self, weights: Weights, *values: Any, out: Array | None = None) -> Any:
        if out is not None and any(values[position] is out for position in self._read_often):
            out = None
        arrays = [aligned(values[position]) for position in self._given]
        layout = tuple([array.strides for array in arrays])
        if (program := self._programs.lookup(layout)) is None and layout not in self._programs:
            self._programs.store(layout, program := self._program(arrays))
        results = None if program is None else program.run(arrays, weights, out)
        if results is None:
            self._fallback = self._fallback or self._make_fallback(self._fused)
            return self._fallback(*values)
        return results[0] if len(results) == 1 else results

    def _program(self, arrays: list[Array]) -> Program | None:
        builder, given = Builder(self._pool), [View.of(array, Buffer()) for array in arrays]
        pairs = *self._constants.items(), *zip(self._given, given, strict=True)
        views = {self._fused.inputs[position].id: view for position, view in pairs}
        try:
            return Program(builder, given, _lowered(builder, self._fused, views))
        except NotCompilableError:
            return None


def aligned(value: Any, dtype: Any = None) -> Array:
    array = np.asarray(value, dtype)
    return array if array.flags.aligned else array.copy()


def _lowered(builder: Builder, fused: Fused, views: dict[int, View]) -> list[View]:
    first, *rest = fused.ops
    lowering = lowering_for(type(first))
    if lowering is None:
        return [elementwise.chain(builder, fused.ops, views)]

    def fuse(epilogue: Epilogue) -> Epilogue:
        if not rest:
            return epilogue
        out = View.empty(epilogue.out.shape, fused.outputs[0].dtype.numpy, epilogue.out.order)
        epilogue = Epilogue((out, *epilogue.views[1:]), epilogue.steps)
        return elementwise.extended(builder, rest, views, first.outputs[0].id, epilogue)

    call = adapted(functools.partial(lowering, builder), first)
    options = {"fuse": fuse} if takes_epilogue(type(first)) else {}
    results = call(*[views[tensor.id] for tensor in first.inputs], **options)
    return [results] if isinstance(results, View) else list(results)
