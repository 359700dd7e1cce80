"""Finds the sizes that depend on data, so that a tool can treat them as numbers."""

from collections.abc import Mapping
from typing import Any

import attrs

from ir import Constant, Graph
from ir.passes.liveness import without_dead_ops
from ir.readings import defining_ops
from router.client import Client
from router.concrete import concrete
from router.tools.inputs import complete_inputs


def measured(graph: Graph, inputs: Mapping[str, Any] | None = None, seed: int = 0) -> Graph:
    """``concrete``, with numbers too for the sizes that depend on data, from a run on NumPy.

    Those hold only for that run's inputs, so any that had to be made up become defaults.
    """
    graph = concrete(graph, inputs)
    if not (defining := defining_ops(graph.ops, ())):
        return graph
    arrays = complete_inputs(graph, inputs, seed)
    counts = {name: op.out for name, op in defining.items()}
    ops = without_dead_ops(graph.ops, [count.id for count in counts.values()])
    probe = Graph(ops, graph.inputs, counts, graph.constants, conditions=graph.conditions, max_memory=graph.max_memory)
    with Client() as client:
        results = client.run(probe, *arrays.values())
        sizes = [count.item() for count in (results.values() if len(counts) > 1 else [results])]
    made_up = {name: Constant(graph.inputs[name], arrays[name]) for name in arrays if name not in (inputs or {})}
    graph = graph.with_sizes(**dict(zip(counts, sizes, strict=True)))
    return attrs.evolve(graph, defaults=made_up | dict(graph.defaults))
