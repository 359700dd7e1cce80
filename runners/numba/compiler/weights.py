"""The data behind a program's ``Weight`` buffers. A program has none of its own, so equal layers can share it."""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TypeAlias, cast

import attrs

from ir.dtype import Array
from runners.numba.compiler.program import Builder, NotCompilableError
from runners.numba.compiler.threads import Pool
from runners.numba.compiler.views import View, Weight

Derive: TypeAlias = Callable[[Hashable, Sequence[Array], Callable[[], Array]], Array]
"""Given a recipe, its source arrays and a function: the function's result, or an equal one that exists."""


class Weights(dict[Weight, int]):
    """The addresses of one step's constant operands, and of what its programs derive from them, which it keeps."""

    def __init__(self, operands: Mapping[Weight, Array], pool: Pool, derive: Derive) -> None:
        self._pool, self._derive = pool, derive
        self._arrays: dict[Weight, Array | None] = dict(operands)

    def __missing__(self, weight: Weight) -> int:
        return self.setdefault(weight, self._array(weight).ctypes.data)

    def _array(self, weight: Weight) -> Array:
        if weight not in self._arrays:
            sources = [self._array(cast(Weight, one.buffer)) for one in weight.arguments if isinstance(one, View)]
            layouts = [attrs.astuple(x, recurse=False)[1:] if isinstance(x, View) else x for x in weight.arguments]
            try:
                array = self._derive((weight.source, *layouts), sources, functools.partial(self._made, weight))
            except NotCompilableError:
                array = None
            self._arrays.setdefault(weight, array)
        if (array := self._arrays[weight]) is None:
            raise NotCompilableError
        return array

    def _made(self, weight: Weight) -> Array:
        assert callable(weight.source)
        result = weight.source(builder := Builder(self._pool), *weight.arguments)
        if (results := builder.program([], [result]).run([], self)) is None:
            raise NotCompilableError
        return results[0]
