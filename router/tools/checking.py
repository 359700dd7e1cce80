"""Checks a replay against the values in a recording, and finds the op that first makes a NaN."""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from ir import Graph, InvalidOpError, OpIr
from ir.dtype import Array
from ir.errors import check_type
from ir.graph import check_graph
from ir.op import schema_of
from ir.tensor import Scalar
from router.client import Client
from router.tools.inputs import complete_inputs
from router.tools.mismatch import Mismatch, Tolerance
from router.tools.stepping import Progress, Stepper, run_graph, run_op


def check(
    graph: Graph, client: Client | None = None, *, rtol: float | None = None, atol: float | None = None
) -> dict[str, Mismatch]:
    """Replays a recording or a reproducer, and gives the outputs that differ from its stored values, if any."""
    check_graph("check", graph)
    require_expected(graph)
    outputs = run_graph(_or_default(client), graph, {})
    return mismatches(graph, {name: tensor.numpy() for name, tensor in outputs.items()}, Tolerance(rtol, atol))


def _or_default(client: Client | None) -> Client:
    check_type(client, Client | None, "client is a Client, such as Client('torch')")
    return client or Client()


def require_expected(graph: Graph) -> None:
    if not graph.expected:
        raise InvalidOpError(
            "there is nothing to check: the stream holds no values that were read, as a recording or a reproducer does"
        )


def mismatches(graph: Graph, outputs: Mapping[str, Array], tolerance: Tolerance) -> dict[str, Mismatch]:
    found = {name: Mismatch.of(value.numpy(), outputs[name]) for name, value in graph.expected.items()}
    return {name: mismatch for name, mismatch in found.items() if not tolerance.allows(mismatch)}


@attrs.frozen
class NonFinite:
    """An op that made a NaN or an infinity, with the position and value of the first."""

    index: int
    op: OpIr
    element: tuple[int, ...]
    value: float


def first_non_finite(
    graph: Graph,
    inputs: Mapping[str, Any] | None = None,
    client: Client | None = None,
    *,
    progress: Progress | None = None,
) -> NonFinite | None:
    """The first op that makes a NaN or an infinity from finite inputs, or a NaN from inputs that have none.

    An infinity that is a literal in the program, as in ``where(mask, -inf, scores)``, is not reported.
    """
    check_graph("first_non_finite", graph)
    client = _or_default(client)
    stepper = Stepper(graph, complete_inputs(graph, inputs), progress=progress)
    for index, op, arrays in stepper:
        outputs = run_op(client, op, arrays)
        stepper.store(op, outputs)
        if _first_where(outputs, _is_not_finite) is not None:
            literals = [value.value for value in schema_of(type(op)).values(op) if isinstance(value, Scalar)]
            sources = [*arrays, np.array(literals, np.float64)]
            for test in (_is_not_finite, np.isnan):
                if (bad := _first_where(outputs, test)) is not None and _first_where(sources, test) is None:
                    return NonFinite(index, op, *bad)
    return None


def _is_not_finite(array: Array) -> Any:
    return ~np.isfinite(array)


def _first_where(arrays: Sequence[Array], test: Any) -> tuple[tuple[int, ...], float] | None:
    """The first element that passes ``test``, and its position."""
    for array in arrays:
        if (passed := test(array)).any():
            element = tuple(map(int, np.unravel_index(passed.argmax(), array.shape)))
            return element, float(array[element])
    return None
