"""Fused ops as one step of a plan, run by a program that is built when the strides of their inputs are known."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ir.dtype import Array
from ir.passes.fusion import Fused
from runners.kernels import bound
from runners.numba import elementwise
from runners.numba.compiler.program import Builder, Derived, NotCompilableError, Program
from runners.numba.compiler.threads import Pool
from runners.numba.compiler.views import View
from runners.numba.epilogue import Epilogue
from runners.numba.table import lowering_for, takes_epilogue
from runners.numpy.table import is_half

_MOST_LAYOUTS = 4


class Constants:
    """The constants of one graph, and what its programs have derived from them."""

    def __init__(self, arrays: Mapping[int, Array]) -> None:
        self.derived: Derived = {}
        self._arrays = arrays
        self._views: dict[int, View] = {}

    def view(self, handle: int) -> View | None:
        if handle in self._arrays and handle not in self._views:
            self._views[handle] = View.of(_readable(self._arrays[handle]))
        return self._views.get(handle)


class Compiled:
    """A function from the values of ``fused.inputs`` to those of its outputs.

    Args:
        fallback: Builds the same function from NumPy's kernels, for ops or data that the compiled code cannot handle.
    """

    def __init__(
        self, fused: Fused, pool: Pool, constants: Constants, fallback: Callable[[Fused], Callable[..., Any]]
    ) -> None:
        self._fused, self._pool, self._derived = fused, pool, constants.derived
        self._fallback = functools.cache(functools.partial(fallback, fused))
        self._constants = [constants.view(tensor.id) for tensor in fused.inputs]
        self._given = [index for index, view in enumerate(self._constants) if view is None]
        self._rounds = any(tensor.dtype.is_half for tensor in fused.outputs)
        self._programs: dict[tuple[Any, ...], Program | None] = {}

    def __call__(self, *values: Any) -> Any:
        arrays = [_readable(values[index]) for index in self._given]
        layout = tuple([array.strides for array in arrays])
        try:
            program = self._programs[layout]
        except KeyError:
            if len(self._programs) >= _MOST_LAYOUTS:
                self._programs.clear()
            program = self._programs[layout] = self._program(arrays)
        results = None if program is None else program.run(arrays)
        if results is None:
            return self._fallback()(*values)
        if self._rounds:
            results = [
                np.asarray(found, out.dtype.numpy) for found, out in zip(results, self._fused.outputs, strict=True)
            ]
        return results[0] if len(results) == 1 else results

    def _program(self, arrays: list[Array]) -> Program | None:
        builder, given = Builder(self._pool, self._derived), [View.of(array, constant=False) for array in arrays]
        rest = iter(given)
        views = {
            tensor.id: view or next(rest) for tensor, view in zip(self._fused.inputs, self._constants, strict=True)
        }
        try:
            return Program(builder, given, _lowered(builder, self._fused, views))
        except NotCompilableError:
            return None


def _readable(value: Any) -> Array:
    """The value as an array that kernels can read: aligned, and in f32 if it is in half precision."""
    array = np.asarray(value)
    if is_half(array):
        return array.astype(np.float32)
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

    call = bound(functools.partial(lowering, builder), first)
    options = {"fuse": fuse} if takes_epilogue(type(first)) else {}
    results = call(*[views[tensor.id] for tensor in first.inputs], **options)
    return [results] if isinstance(results, View) else list(results)
