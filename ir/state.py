"""Turns a graph with state into one without, for what can only run or translate pure functions."""

import attrs

from ir.binding import SharedConstants
from ir.graph import Graph
from ir.tree import Tree, unique_name


def first_step(graph: Graph) -> Graph:
    """The graph's first call: its state is constant, at the start values. It has the same ops, inputs and outputs."""
    return attrs.evolve(graph, state={}) if graph.state else graph


def with_explicit_state(graph: Graph) -> Graph:
    """The graph as a pure function, with the same ops, whose result is the pair ``(result, {name: next value})``.

    Each state is one more input, after the others, with its start value as the default. Its next value is one more
    output, called ``next.NAME``.
    """
    if not graph.state:
        return graph
    inputs, outputs, defaults = dict(graph.inputs), dict(graph.outputs), dict(graph.defaults)
    taken = {*inputs, *map(str, graph.parameters.keys)}
    for name, next_value in graph.state.items():
        taken.add(key := unique_name(name, taken))
        inputs[key], defaults[key] = graph.constants[name].ir, graph.constants[name]
        outputs[unique_name(f"next.{name}", outputs)] = next_value
    weights = {name: value for name, value in graph.constants.items() if name not in graph.state}
    return attrs.evolve(
        graph,
        inputs=inputs,
        outputs=outputs,
        constants=SharedConstants(weights) if isinstance(graph.constants, SharedConstants) else weights,
        parameters=graph.parameters.with_leaves(tuple(inputs)[len(graph.inputs) :]),
        result=Tree("tuple", (0, 1), (graph.result, Tree.flat("dict", tuple(graph.state)))),
        defaults=defaults,
        state={},
    )
