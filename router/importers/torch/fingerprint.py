"""Tells whether two imports of a module compute the same."""

import attrs
import xxhash

from ir import Graph, TensorIr
from ir.passes.subexpressions import expression_of


def fingerprint(graph: Graph) -> list[int]:
    """The same for graphs that compute their outputs alike, in whatever order."""
    found = {tensor.id: hash(name) for name, tensor in graph.inputs.items()}
    found |= {one.ir.id: xxhash.xxh3_64_intdigest(one.numpy().tobytes()) for one in graph.constants.values()}

    def by_content(tensor: TensorIr) -> TensorIr:
        return attrs.evolve(tensor, id=found.get(tensor.id, 0))

    for op in graph.ops:
        expression = expression_of(op.rewired(by_content))
        found |= {tensor.id: hash((expression, position)) for position, tensor in enumerate(op.outputs)}
    return [found[tensor.id] for tensor in graph.outputs.values()]
