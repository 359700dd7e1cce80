"""Tells whether two imports of a module compute the same."""

from collections.abc import Hashable

import attrs
import xxhash

from ir import ExpandOpIr, Graph, OpIr, PermuteOpIr, SliceOpIr, TensorIr
from ir.dim import same
from ir.ops.shape import Reshaping
from ir.passes.subexpressions import expression_of


def fingerprint(graph: Graph) -> Hashable:
    """The same for graphs that compute their outputs and state alike, in whatever order and through whatever views."""
    found = {tensor.id: hash(name) for name, tensor in graph.inputs.items()}
    for name, one in graph.constants.items():
        found[one.ir.id] = hash(name) if name in graph.state else xxhash.xxh3_64_intdigest(one.numpy().tobytes())

    def by_content(tensor: TensorIr) -> TensorIr:
        return attrs.evolve(tensor, id=0 if same(tensor.size, 0) else found.get(tensor.id, 0))

    for op in graph.ops:
        if _keeps_elements(op):
            found[op.outputs[0].id] = found[op.inputs[0].id]
        else:
            expression = expression_of(op.rewired(by_content))
            found |= {tensor.id: hash((expression, position)) for position, tensor in enumerate(op.outputs)}
    results = (*graph.outputs.items(), *sorted(graph.state.items()))
    return graph.result, tuple((name, repr(by_content(tensor))) for name, tensor in results)


def _keeps_elements(op: OpIr) -> bool:
    """Whether it gives all of its input's elements, in their order."""
    if isinstance(op, PermuteOpIr):
        moved = [axis for axis in op.dims if not same(op.x.shape[axis], 1)]
        return moved == sorted(moved)
    return isinstance(op, Reshaping | ExpandOpIr | SliceOpIr) and same(op.inputs[0].size, op.outputs[0].size)
