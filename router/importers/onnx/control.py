"""Branches and loops, which are resolved at import, since a graph has no control flow."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from ir import DType
from ir.dim import dims_in, same
from router import ops
from router.importers.movement import subscript
from router.importers.onnx.table import Node, axis_of, constant, fixed, integer, recorder, rule, static
from router.importers.rules import Refusal
from router.tensor import Tensor

Subgraph = Callable[..., list[Any]]

MAX_ITERATIONS = 10_000


def _stacked(iterations: list[list[Tensor]], count: int) -> list[list[Tensor]]:
    """For each of ``count`` outputs, its value in each iteration."""
    if count and not iterations:
        raise Refusal("with no iterations, the shapes of its outputs are not known")
    return [[results[index] for results in iterations] for index in range(count)]


def _of_data_sizes(condition: Tensor) -> int | None:
    """Its value as a size, 0 or 1, if sizes that depend on data decide it."""
    value = integer(condition, "condition") if recorder().follows(condition) else 0
    return value if dims_in(value).keys() - recorder().input_dims.keys() else None


def _is_none_of(empty: Any, rows: Any) -> bool:
    if not (isinstance(empty, Tensor) and isinstance(rows, Tensor) and rows.ndim):
        return False
    return empty.dtype is rows.dtype and same(empty.shape, (0, *rows.shape[1:]))


@rule("If")
def branch(node: Node, condition: Tensor, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Any, ...]:
    """A branch that only returns no rows, as for no boxes, is left to the replay. The other one then always runs."""
    if (is_true := _of_data_sizes(condition)) is not None:
        first, second = then_branch(), else_branch()
        for empty, other, is_taken in (first, second, 1 - is_true), (second, first, is_true):
            if all(map(_is_none_of, empty, other)):
                return tuple(x[: is_taken * x.shape[0]] for x in other)
    return tuple(then_branch() if static(condition, "condition").item() else else_branch())


@rule("Loop")
def loop(
    node: Node, count: Tensor | None = None, condition: Tensor | None = None, *state: Any, body: Subgraph
) -> tuple[Any, ...]:
    limit = math.inf if count is None else fixed(integer(count, "trip count"), "trip count")
    keep_going = constant(True) if condition is None else condition
    iterations: list[list[Tensor]] = []
    while len(iterations) < limit and static(keep_going, "condition").item():
        if len(iterations) == MAX_ITERATIONS:
            raise Refusal(f"it has more than {MAX_ITERATIONS:,} iterations to unroll")
        keep_going, *results = body(constant(len(iterations), DType.I64), keep_going, *state)
        state = tuple(results[: len(state)])
        iterations.append(results[len(state) :])
    if condition is None and len(iterations) < limit:
        raise Refusal("runtimes disagree on whether its body can end a loop that is given no condition")
    return *state, *map(ops.stack, _stacked(iterations, len(node.outputs) - len(state)))


@rule("Scan")
def scan(
    node: Node,
    *inputs: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> tuple[Tensor, ...]:
    state, scanned = inputs[:-num_scan_inputs], inputs[-num_scan_inputs:]
    zeros = itertools.repeat(0)
    columns = []
    for x, axis, backwards in zip(scanned, scan_input_axes or zeros, scan_input_directions or zeros, strict=False):
        if fixed(x.shape[axis], "number of steps") > MAX_ITERATIONS:
            raise Refusal(f"it has more than {MAX_ITERATIONS:,} iterations to unroll")
        columns.append(
            [subscript(x, axis_of(axis, x.ndim), step) for step in range(x.shape[axis])][:: -1 if backwards else 1]
        )
    iterations = []
    for row in zip(*columns, strict=True):
        results = body(*state, *row)
        state = tuple(results[: len(state)])
        iterations.append(results[len(state) :])
    gathered = _stacked(iterations, len(node.outputs) - len(state))
    outputs = zip(gathered, scan_output_axes or zeros, scan_output_directions or zeros, strict=False)
    return *state, *(ops.stack(parts[::-1] if backwards else parts, axis) for parts, axis, backwards in outputs)
