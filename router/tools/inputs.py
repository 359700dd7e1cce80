"""Random values for the inputs of a graph that the user did not give."""

import math
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

import ir
from ir import Graph, OpIr, TensorIr
from ir.dim import bounds
from ir.dtype import Array
from ir.ops.indexing import Scatter
from ir.ops.pool import MaxPoolWithIndicesBackward
from ir.ops.shape import Movement
from router.arguments import check_input_names, checked_input
from router.arrays import frozen_copy
from runners.footprint import check_steps

_RANDOM_BYTES = 16  # For each element, since it is drawn in 64 bits and then converted.


def complete_inputs(
    graph: Graph,
    inputs: Mapping[str, Any] | None,
    seed: int = 0,
    *,
    local_runs: int = 1,
    device_memory: int | None = None,
    part: Graph | None = None,
) -> dict[str, Array]:
    """An array for each input: the given one, checked, or the graph's own default, or else a random one.

    It first checks that the random inputs and ``local_runs`` simultaneous runs are within the graph's memory limit.
    If only ``part`` of the graph will run, it checks that.

    Random floats are normal, and positive where a root or a logarithm follows. Random integers are in range for the
    ops that take them as indices, 1 or 2 where they divide, and otherwise 0 or 1, which suits a mask.
    """
    check_input_names(inputs, graph.inputs)
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise ir.InvalidOpError(f"seed must be a whole number that is not negative, not {seed!r}")
    given = dict(inputs or {})
    missing = [tensor for name, tensor in graph.inputs.items() if name not in given and name not in graph.defaults]
    scratch = _RANDOM_BYTES * max((tensor.size for tensor in missing), default=0)
    if graph.data_dims:  # What runs can be checked only once they are known.
        part = attrs.evolve(graph, ops=[], outputs={})
    check_steps(part or graph, sum(tensor.nbytes for tensor in missing) + scratch, local_runs, device_memory)
    limits, positive = _constraints(graph) if missing else ({}, set())
    arrays = {}
    for position, (name, tensor) in enumerate(graph.inputs.items()):
        if name in given:
            arrays[name] = frozen_copy(checked_input(name, tensor, given[name]))
        elif name in graph.defaults:
            arrays[name] = graph.defaults[name].numpy()
        else:
            random = np.random.default_rng([seed, position])
            arrays[name] = frozen_copy(
                _random_array(random, tensor, limits.get(tensor.id), tensor.id in positive), tensor.dtype
            )
    return arrays


def _random_array(random: np.random.Generator, tensor: TensorIr, limit: int | None, positive: bool) -> Array:
    if tensor.dtype.is_float:
        return random.uniform(0.5, 1.5, tensor.shape) if positive else random.standard_normal(tensor.shape)
    if limit is None or not tensor.dtype.is_integer:
        return random.integers(2, size=tensor.shape) + positive
    return random.integers(max(min(limit, np.iinfo(tensor.dtype.numpy).max), 1), size=tensor.shape)


def _constraints(graph: Graph) -> tuple[dict[int, int], set[int]]:
    """The bound on each handle that ends up as an index, and the handles that should be positive."""
    limits: dict[int, int] = {}
    positive: set[int] = set()
    for op in reversed(graph.ops):
        indices = [index] if (index := _index_of(op)) else []
        if isinstance(op, Movement):
            sources = [tensor for tensor in op.inputs if not index or tensor is not index[0]]
            indices += [(tensor, limits[out.id]) for out in op.outputs if out.id in limits for tensor in sources]
            positive.update(tensor.id for out in op.outputs if out.id in positive for tensor in sources)
        for tensor, limit in indices:
            least = bounds(limit)[0]
            limits[tensor.id] = min(least, limits.get(tensor.id, least))
        if isinstance(operand := _must_be_positive(op), TensorIr):
            positive.add(operand.id)
    return limits, positive


def _index_of(op: OpIr) -> tuple[TensorIr, int] | None:
    match op:
        case ir.EmbeddingOpIr() | ir.EmbeddingBackwardOpIr():
            return op.indices, op.weight.shape[0]
        case ir.IndexSelectOpIr() | ir.GatherOpIr() | Scatter():
            return op.index, op.x.shape[op.dim]
        case ir.GatherNdOpIr() | ir.ScatterNdOpIr():
            return op.indices, min((bounds(size)[0] for size in op.sizes), default=1)
        case ir.DynamicSliceOpIr():
            return op.start, op.x.shape[op.dim] - op.length + 1
        case ir.DynamicUpdateSliceOpIr():
            return op.start, op.x.shape[op.dim] - op.update.shape[op.dim] + 1
        case MaxPoolWithIndicesBackward():
            return op.indices, math.prod(op.x.shape[2:])
        case ir.CrossEntropyOpIr():
            return op.target, op.x.shape[op.class_axis]
    return None


def _must_be_positive(op: OpIr) -> object:
    match op:
        case ir.SqrtOpIr() | ir.RsqrtOpIr() | ir.LogOpIr() | ir.Log1pOpIr():
            return op.x
        case ir.PowOpIr():
            return op.lhs
        case ir.DivOpIr() | ir.FloorDivOpIr() | ir.RemainderOpIr():
            return op.rhs
        case ir.BatchNormOpIr():
            return op.variance
    return None
