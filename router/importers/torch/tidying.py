"""Takes out what op-by-op import leaves behind: repeats, chains of reshapes, and results that nothing reads."""

import attrs
import xxhash

from ir import Graph, OpIr, ReshapeOpIr, TensorIr
from ir.passes.liveness import without_dead_ops
from ir.passes.renumber import renumbered
from router.gradients.variants import variant_of


def tidied(graph: Graph) -> Graph:
    same: dict[int, TensorIr] = {}
    reshaped: dict[int, TensorIr] = {}
    kept: dict[str, OpIr] = {}
    for op in graph.ops:
        op = op.rewired(lambda tensor: same.get(tensor.id, tensor))
        if isinstance(op, ReshapeOpIr):
            source = reshaped[op.out.id] = reshaped.get(op.x.id, op.x)
            if source.shape == op.shape:
                same[op.out.id] = source
                continue
            op = attrs.evolve(op, x=source)
        first = kept.setdefault(_work_of(op), op)
        same.update({ours.id: theirs for ours, theirs in zip(op.outputs, first.outputs, strict=True)})
    outputs = {name: same.get(tensor.id, tensor) for name, tensor in graph.outputs.items()}
    ops = without_dead_ops(list(kept.values()), (tensor.id for tensor in outputs.values()))
    used = {*outputs.values(), *(tensor for op in ops for tensor in op.inputs)}
    constants = {name: constant for name, constant in graph.constants.items() if constant.ir in used}
    return renumbered(attrs.evolve(graph, ops=ops, outputs=outputs, constants=constants))


def fingerprint(graph: Graph) -> list[int]:
    """The same for graphs that compute their outputs alike, in whatever order."""
    found = {tensor.id: hash(name) for name, tensor in graph.inputs.items()}
    found |= {one.ir.id: xxhash.xxh3_64_intdigest(one.numpy().tobytes()) for one in graph.constants.values()}

    def by_content(tensor: TensorIr) -> TensorIr:
        return attrs.evolve(tensor, id=found.get(tensor.id, 0))

    for op in graph.ops:
        work = _work_of(op.rewired(by_content))
        found |= {tensor.id: hash((work, position)) for position, tensor in enumerate(op.outputs)}
    return [found[tensor.id] for tensor in graph.outputs.values()]


def _work_of(op: OpIr) -> str:
    """The same for ops that give the same results and gradients. It is text, since ``==`` takes -0.0 for 0.0."""
    unnumbered = op.rewired(lambda tensor: attrs.evolve(tensor, id=0) if tensor in op.outputs else tensor)
    return f"{unnumbered!r} {variant_of(op)}"
