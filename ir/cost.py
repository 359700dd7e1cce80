"""A graph's memory use, estimated from its shapes."""

from ir.graph import Graph
from ir.passes.liveness import last_uses


def peak_bytes(graph: Graph) -> int:
    """The most bytes of inputs and results that are held at once, if each result is freed at its last use.

    Constants and kernels' scratch memory are not counted.
    """
    return max(live_bytes(graph), default=sum(tensor.nbytes for tensor in graph.inputs.values()))


def live_bytes(graph: Graph) -> list[int]:
    """For each op, the bytes of inputs and results that are held while it runs."""
    held = [*graph.inputs.values(), *graph.outputs.values(), *(constant.ir for constant in graph.constants.values())]
    live, found = sum(tensor.nbytes for tensor in graph.inputs.values()), []
    for op, freed in zip(graph.ops, last_uses(graph.ops, {tensor.id for tensor in held}), strict=True):
        live += sum(tensor.nbytes for tensor in op.outputs)
        found.append(live)
        live -= sum(tensor.nbytes for tensor in freed)
    return found
