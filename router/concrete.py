"""Turns any graph into what a tool can run and measure: a pure function whose sizes are numbers."""

from collections.abc import Mapping
from typing import Any

import attrs

from ir import Dim, Graph, InvalidOpError
from ir.binding import readings, sizes_from
from ir.state import with_explicit_state
from ir.tensor import Shape
from router.arrays import as_array
from router.errors import CaptureError

_EXAMPLE_SIZE = 8


def concrete(graph: Graph, inputs: Mapping[str, Any] | None = None) -> Graph:
    """The graph at the sizes of ``inputs``, which must determine them all. It has the same ops, under the same ids.

    Its state becomes inputs, which default to the start values, and outputs called ``next.NAME``.
    """
    graph = at_sizes_of(graph, inputs)
    if dims := graph.dims:
        raise CaptureError(
            f"this needs a number for each named size, and no input gives {', '.join(dims)}; use "
            f"graph.with_sizes({', '.join(example_sizes(graph))}), or on the command line {shape_flags(graph)}"
        )
    return with_explicit_state(graph)


def at_sizes_of(graph: Graph, inputs: Mapping[str, Any] | None) -> Graph:
    """The graph at those of its named sizes that some inputs determine. Anything with a ``shape`` will do as one."""
    if not graph.dims or inputs is None:
        return graph
    if not isinstance(inputs, Mapping):
        raise CaptureError(f"inputs is a dict of arrays by name, with the keys {list(graph.inputs)}")
    if unknown := [name for name in inputs if name not in graph.inputs and name not in graph.state]:
        raise CaptureError(f"there is no input {unknown[0]!r}; the graph takes {list(graph.inputs)}")
    sizes = sizes_in(graph, {name: _shape_of(graph, name, inputs[name]) for name in graph.inputs if name in inputs})
    return graph.with_sizes(**sizes) if sizes else graph


def sizes_in(graph: Graph, shapes: Mapping[str, Shape]) -> dict[str, int]:
    """The named sizes that the shapes of some inputs determine."""
    inputs = {name: graph.inputs[name] for name in shapes}
    for name, tensor in inputs.items():
        shape = shapes[name]
        axes = zip(tensor.shape, shape, strict=False)
        if len(shape) != tensor.ndim or any(type(size) is not Dim and size != given for size, given in axes):
            raise CaptureError(f"the input {name!r} must be {tensor}, but has the shape {list(shape)}")
    try:
        readings(inputs)
    except CaptureError:  # They tell only a sum of sizes, say.
        return {}
    return sizes_from(attrs.evolve(graph, inputs=inputs), shapes)


def example_sizes(graph: Graph) -> list[str]:
    """Each named size with a value in its range, as in ``batch=8``."""
    return [f"{name}={max(dim.min, min(_EXAMPLE_SIZE, dim.max or _EXAMPLE_SIZE))}" for name, dim in graph.dims.items()]


def shape_flags(graph: Graph) -> str:
    return " ".join(f"--shape {example}" for example in example_sizes(graph))


def _shape_of(graph: Graph, name: str, value: Any) -> Shape:
    try:
        return tuple((value if hasattr(value, "shape") else as_array(value)).shape)
    except InvalidOpError as error:
        raise CaptureError(f"the input {name!r} must be {graph.inputs[name]}, but {error}") from None
