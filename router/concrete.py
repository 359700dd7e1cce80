"""Turns any graph into what a tool can run and measure: a pure function whose sizes are numbers."""

from collections.abc import Mapping
from typing import Any

import attrs

from ir import Dim, Graph, InvalidOpError, TensorIr
from ir.binding import sizes_from
from ir.graph_data import all_dims
from ir.readings import readings
from ir.state import with_explicit_state
from ir.tensor import Shape
from router.arguments import check_input_names
from router.arrays import as_array
from router.errors import CaptureError

_EXAMPLE_SIZE = 8


def concrete(graph: Graph, inputs: Mapping[str, Any] | None = None) -> Graph:
    """The graph at the sizes of ``inputs``, which must determine them all. It has the same ops, under the same ids.

    Its state becomes inputs, which default to the start values, and outputs called ``next.NAME``. Sizes that
    depend on data stay named.
    """
    graph = at_sizes_of(graph, inputs)
    if dims := graph.dims:
        raise _needs_numbers(dims)
    return with_explicit_state(graph)


def in_numbers(graph: Graph) -> Graph:
    """``concrete`` for a tool that runs nothing, so that it cannot learn a size that depends on data either."""
    if dims := all_dims(graph):
        raise _needs_numbers(dims)
    return with_explicit_state(graph)


def _needs_numbers(dims: Mapping[str, Dim]) -> CaptureError:
    return CaptureError(
        f"this needs a number for each named size, and no input gives {', '.join(dims)}; use "
        f"graph.with_sizes({', '.join(_example_sizes(dims))}), or on the command line {shape_flags(dims)}"
    )


def at_sizes_of(graph: Graph, inputs: Mapping[str, Any] | None) -> Graph:
    """The graph at those of its named sizes that some inputs determine. Anything with a ``shape`` will do as one."""
    if not graph.dims or inputs is None:
        return graph
    check_input_names(inputs, {**graph.inputs, **graph.state})
    given = {name: tensor for name, tensor in graph.inputs.items() if name in inputs}
    shapes = {name: _checked_shape(name, tensor, inputs[name]) for name, tensor in given.items()}
    try:
        readings(given)
    except CaptureError:  # They tell only a sum of sizes, say.
        return graph
    sizes = sizes_from(attrs.evolve(graph, inputs=given), shapes)
    return graph.with_sizes(**sizes) if sizes else graph


def _example_sizes(dims: Mapping[str, Dim]) -> list[str]:
    """Each named size with a value in its range, as in ``batch=8``."""
    return [f"{name}={max(dim.min, min(_EXAMPLE_SIZE, dim.max or _EXAMPLE_SIZE))}" for name, dim in dims.items()]


def shape_flags(dims: Mapping[str, Dim]) -> str:
    return " ".join(f"--shape {example}" for example in _example_sizes(dims))


def _checked_shape(name: str, wanted: TensorIr, value: Any) -> Shape:
    """Its named sizes are checked when they are bound."""
    try:
        shape = tuple((value if hasattr(value, "shape") else as_array(value)).shape)
    except InvalidOpError as error:
        raise CaptureError(f"the input {name!r} must be {wanted}, but {error}") from None
    axes = zip(wanted.shape, shape, strict=False)
    if len(shape) != wanted.ndim or any(type(size) is not Dim and size != given for size, given in axes):
        raise CaptureError(f"the input {name!r} must be {wanted}, but has the shape {list(shape)}")
    return shape
