"""Estimates how far rounding alone moves a value, by running twins whose inputs are nudged in their last bits."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np

import ir
from ir import Constant, DType, Graph, OpIr, TensorIr
from ir.builder import temporary_handle
from ir.dtype import Array
from ir.op import schema_of
from ir.ops.logic import BinaryPredicate, UnaryPredicate
from ir.ops.random import RandomTensor
from ir.ops.shape import Movement
from router.tools.mismatch import Mismatch
from router.tools.stepping import Stepper, needed_ops
from runners import ExecutionError

Run: TypeAlias = Callable[[OpIr, Sequence[Array]], list[Array]]

_NUDGE = {DType.F16: 2**-9, DType.BF16: 2**-6, DType.F32: 2**-19, DType.F64: 2**-48}
"""The largest relative change. It is several roundings, since a kernel rounds many times."""
_LARGEST = {DType.F16: 6e4, DType.BF16: 3e38, DType.F32: 3e38, DType.F64: 1e308}
"""Numbers beyond this are masks, and a nudge would overflow them."""
_EXACT = (Movement, UnaryPredicate, BinaryPredicate, ir.WhereOpIr, ir.MaxOpIr, ir.MinOpIr)
_MARGIN = 4
_FEW = 64
_LOOSE = 1e-3


def is_within_rounding(mismatch: Mismatch, noise: float) -> bool:
    return mismatch.atol <= _MARGIN * noise


def op_in_f64(op: OpIr, inputs: Sequence[Array], run: Run) -> list[Array]:
    """The op's outputs, with its floats widened."""

    def to_f64(value: Any) -> Any:
        if isinstance(value, TensorIr):
            return attrs.evolve(value, dtype=to_f64(value.dtype))
        if isinstance(value, tuple):
            return tuple(map(to_f64, value))
        # The dtype of random numbers is part of their definition.
        return DType.F64 if isinstance(value, DType) and value.is_float and not isinstance(op, RandomTensor) else value

    wide = op.create(*map(to_f64, schema_of(type(op)).arguments(op)), temporary_handle)
    return run(wide, [np.asarray(array, tensor.dtype.numpy) for tensor, array in zip(wide.inputs, inputs, strict=True)])


def op_noise(op: OpIr, inputs: Sequence[Array], run: Run) -> list[float]:
    """How far rounding inside the op may move each of its outputs. Half precision is computed in f32."""
    wide = [np.asarray(array, tensor.dtype.compute.numpy) for tensor, array in zip(op.inputs, inputs, strict=True)]
    up, down = (op_in_f64(op, twin, run) for twin in _nudged(op, wide, wide, np.random.default_rng(0)))
    return [_noise(Mismatch.of(a, b), 0) for a, b in zip(up, down, strict=True)]


def graph_noise(
    graph: Graph,
    inputs: Mapping[str, Array],
    stored: Mapping[int, Constant],
    handles: Collection[int],
    run: Run,
    seed: int,
) -> dict[int, float]:
    """How far rounding since the last stored values may move each of ``handles``.

    The twins are nudged in opposite directions, so a ReLU's input that is about zero, or a near tie, falls one way in
    each. In a small tensor, such as a loss, they may agree by chance, so it inherits the spread of its inputs.

    If only the values that the program read are stored, nothing resets the drift. The twins may come together again,
    say when their ReLUs die, but the real runs need not. So there each value inherits the spread of earlier ones.
    """
    is_drifting, drift = not any(value.dtype.is_float for value in graph.stored.values()), 0.0
    handles = {*handles, *stored} if is_drifting else handles
    only, random = needed_ops(graph, handles, stored), np.random.default_rng(seed)
    twins = [Stepper(graph, inputs, stored=stored, only=only) for _ in range(2)]
    noise = {tensor.id: math.inf for index in only for tensor in graph.ops[index].outputs if tensor.id in handles}
    spreads: dict[int, float] = {}

    def spread(tensor: TensorIr, a: Array, b: Array) -> float:
        return 0 if a is b or tensor.id in stored else max(Mismatch.of(a, b).rtol, spreads.get(tensor.id, 0))

    for (_, op, first), (_, _, second) in zip(*twins, strict=True):
        try:
            nudged = _nudged(op, first, second, random)
            up, down = run(op, nudged[0]), _with_ties_reversed(op, nudged[1], run)
        except ExecutionError:  # A nudge put an index out of range, so nothing is known of what follows.
            break
        twins[0].store(op, up)
        twins[1].store(op, down)
        for tensor, a, b in zip(op.outputs, up, down, strict=True):
            if tensor.size < _FEW:
                spreads[tensor.id] = max(map(spread, op.inputs, first, second), default=0)
            if tensor.id in handles:
                gap = Mismatch.of(a, b)
                noise[tensor.id] = _noise(gap, inherited := max(spreads.get(tensor.id, 0), drift))
                if is_drifting and tensor.dtype.is_float:
                    drift = max(inherited, gap.rtol)
    return noise


def _with_ties_reversed(op: OpIr, inputs: Sequence[Array], run: Run) -> list[Array]:
    """PyTorch's ``topk`` takes ties in any order, and no nudge parts those among zeros, infinities or integers."""
    if not isinstance(op, ir.TopkOpIr | ir.SortOpIr):
        return run(op, inputs)
    values, indices = run(op, [np.flip(inputs[0], op.dim)])
    return [values, op.x.shape[op.dim] - 1 - indices]


def _noise(gap: Mismatch, spread: float) -> float:
    """An integer that rounding can change at all, it can change to anything."""
    if gap.dtype.is_float:
        return max(gap.atol, spread * gap.scale)
    return math.inf if gap.atol or spread > _LOOSE else 0


def _nudged(
    op: OpIr, first: Sequence[Array], second: Sequence[Array], random: np.random.Generator
) -> tuple[list[Array], list[Array]]:
    """The twins' inputs, with each float moved by a random amount: up in one, and down in the other."""
    up, down = list(first), list(second)
    for place, array in enumerate(() if isinstance(op, _EXACT) else first):
        if (dtype := DType.of(array.dtype)).is_float:
            change = (random.random(array.shape, np.float32) - 0.5) * (2 * _NUDGE[dtype])
            for twin, sign in ((up, 1), (down, -1)):
                with np.errstate(all="ignore"):
                    wide = np.asarray(twin[place], dtype.compute.numpy)
                    moved = np.where(np.abs(wide) < _LARGEST[dtype], wide + sign * change * wide, wide)
                twin[place] = moved.astype(array.dtype, copy=False)
    return up, down
