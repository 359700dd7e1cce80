"""How the compiled runner prepares a graph: which ops it fuses, and which steps share a program."""

import functools
import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from ir import DType, LayerNormOpIr, OpIr, RmsNormOpIr
from ir.dtype import Array
from ir.forms import form_of
from ir.passes.fusion import Fused
from runners.compiler import GraphCompiler
from runners.interpreter import Values
from runners.kernels import Call, widened
from runners.numba.compiled import aligned
from runners.numba.compiler.program import Weights
from runners.numba.compiler.threads import Pool
from runners.numba.compiler.views import View, operand_at
from runners.numba.elementwise import is_fusible
from runners.numba.product import fits_bf16
from runners.numba.table import lowering_for, takes_epilogue, works_in_place
from runners.runner import Runner

CALL_COST = 2048  # The arithmetic that takes as long as one call of NumPy.
_NUMPY_CALLS: dict[type[OpIr], int] = {LayerNormOpIr: 15, RmsNormOpIr: 15}  # For kernels that make many.

Compile: TypeAlias = Callable[[Fused, Mapping[int, View]], Call]
"""Gives a function like ``Compiled``, for some ops and the layouts of their constant inputs."""


class NumbaCompiler(GraphCompiler):
    """For one graph."""

    def __init__(self, runner: Runner, pool: Pool, least_work: int, compile: Compile) -> None:
        super().__init__(runner)
        self._pool, self._least_work, self._compile = pool, least_work, compile
        self._by_form: dict[Hashable, Call] = {}

    def is_fusible(self, op: OpIr) -> bool:
        return is_fusible(op) and self._can_compile(op)

    def takes_epilogue(self, op: OpIr) -> bool:
        return takes_epilogue(type(op)) and self._can_compile(op)

    def is_worth_fusing(self, ops: Sequence[OpIr]) -> bool:
        if not (lowering_for(type(ops[0])) or is_fusible(ops[0])):
            return False
        return self._has_enough_work(ops) and self._can_compile(ops[0])

    def bind_fused(self, fused: Fused, constants: Values) -> Call:
        arrays = {
            position: self._readable(constants[tensor.id], tensor.dtype)
            for position, tensor in enumerate(fused.inputs)
            if tensor.id in constants
        }
        weights = {position: operand_at(position, fits_bf16(array)) for position, array in arrays.items()}
        layouts = {position: View.of(array, weights[position]) for position, array in arrays.items()}
        operands = {weights[position]: array for position, array in arrays.items()}
        call = functools.partial(self._shared(fused, layouts), Weights(operands, self._pool, self.derive))
        is_half = any(tensor.dtype.is_half for tensor in fused.inputs + fused.outputs)
        return widened(call, fused, _cast, unread=constants.keys()) if is_half else call

    def _shared(self, fused: Fused, layouts: Mapping[int, View]) -> Call:
        form = form_of(fused.ops), *layouts.values()
        return self._by_form.get(form) or self._by_form.setdefault(form, self._compile(fused, layouts))

    def _readable(self, value: Array, dtype: DType) -> Array:
        """A constant as the compiled code reads it: aligned, and not in half precision."""
        if type(value) is np.ndarray and value.flags.aligned and not dtype.is_half:
            return value
        array: Array = self.derive(aligned, [value], functools.partial(aligned, value, dtype.compute.numpy))
        return array

    def _has_enough_work(self, ops: Sequence[OpIr]) -> bool:
        costs = (op.flops + CALL_COST * _NUMPY_CALLS.get(type(op), 1) for op in ops)
        return any(work >= self._least_work for work in itertools.accumulate(costs))

    def _can_compile(self, op: OpIr) -> bool:
        return self.is_built_in(op) and all(tensor.size for tensor in op.inputs + op.outputs)

    def _can_overwrite(self, op: OpIr) -> bool:
        if type(op) is not Fused:
            return super()._can_overwrite(op)
        is_half = any(tensor.dtype.is_half for tensor in op.inputs + op.outputs)
        return not is_half and (is_fusible(op.ops[0]) or works_in_place(type(op.ops[0])))

    def _bind(self, op: OpIr, constants: Values) -> Call:
        return self.bind_fused(op, constants) if type(op) is Fused else super()._bind(op, constants)


def _cast(value: Array, dtype: DType) -> Array:
    return np.asarray(value, dtype.numpy)
