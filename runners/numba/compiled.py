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
from runners.numba.compiler.program import Builder, Derive, NotCompilableError, Program
from runners.numba.compiler.threads import Pool
from runners.numba.compiler.views import View
from runners.numba.epilogue import Epilogue
from runners.numba.table import lowering_for, takes_epilogue

_MOST_LAYOUTS = 4


class Compiled:
    """A function from the values of ``fused.inputs`` to those of its outputs, with f32 in place of half precision.

    Args:
        constants: Aligned arrays for the inputs that are the same at each call.
        fallback: Builds the same function from NumPy's kernels, for ops or data that the compiled code cannot handle.
    """

    def __init__(
        self,
        fused: Fused,
        pool: Pool,
        constants: Mapping[int, Array],
        derive: Derive,
        fallback: Callable[[Fused], Call],
    ) -> None:
        self._fused, self._pool, self._derive = fused, pool, derive
        self._fallback = functools.cache(functools.partial(fallback, fused))
        self._constants = {handle: View.of(array) for handle, array in constants.items()}
        self._given = {index: tensor.id for index, tensor in enumerate(fused.inputs) if tensor.id not in constants}
        self._programs: LruCache[tuple[Any, ...], Program | None] = LruCache(_MOST_LAYOUTS)

    def __call__(self, *values: Any, out: Array | None = None) -> Any:
        arrays = [aligned(values[index]) for index in self._given]
        layout = tuple([array.strides for array in arrays])
        if (program := self._programs.lookup(layout)) is None and layout not in self._programs:
            self._programs.store(layout, program := self._program(arrays))
        results = None if program is None else program.run(arrays)
        if results is None:
            return self._fallback()(*values)
        return results[0] if len(results) == 1 else results

    def _program(self, arrays: list[Array]) -> Program | None:
        builder, given = Builder(self._pool, self._derive), [View.of(array, constant=False) for array in arrays]
        views = self._constants | dict(zip(self._given.values(), given, strict=True))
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
