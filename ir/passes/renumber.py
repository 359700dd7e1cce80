"""Gives a graph's handles the ids that they would have in a file."""

import attrs

from ir.graph import Graph
from ir.tensor import TensorIr


def renumbered(graph: Graph) -> Graph:
    """``graph`` with ids from 0, in the order in which its handles first appear."""
    handles: dict[int, TensorIr] = {}

    def number(tensor: TensorIr) -> TensorIr:
        if tensor.id not in handles:
            handles[tensor.id] = TensorIr(len(handles), tensor.shape, tensor.dtype)
        return handles[tensor.id]

    return attrs.evolve(
        graph,
        inputs={name: number(tensor) for name, tensor in graph.inputs.items()},
        ops=[op.rewired(number) for op in graph.ops],
        constants={name: attrs.evolve(value, ir=number(value.ir)) for name, value in graph.constants.items()},
        outputs={name: number(tensor) for name, tensor in graph.outputs.items()},
        state={name: number(tensor) for name, tensor in graph.state.items()},
        defaults={name: attrs.evolve(value, ir=number(value.ir)) for name, value in graph.defaults.items()},
        expected={name: attrs.evolve(value, ir=number(value.ir)) for name, value in graph.expected.items()},
        stored={number(value.ir).id: attrs.evolve(value, ir=number(value.ir)) for value in graph.stored.values()},
    )
