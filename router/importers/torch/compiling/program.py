"""Turns one of AOTAutograd's graphs into steps: replays on the runner, and the nodes that PyTorch runs between them."""

from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from typing import Any

import attrs
import torch
from torch.fx import GraphModule, Node

from ir import Graph, Origin
from ir.dim import Dim, dims_in
from ir.passes.liveness import without_dead_ops
from ir.passes.pipeline import simplified
from ir.tree import Tree
from router.capturing import Capture
from router.importers.torch.compiling.layouts import Layout
from router.importers.torch.compiling.nodes import is_check, is_view, is_write, value_of, views_to
from router.importers.torch.compiling.placement import Placement
from router.origins import attributed_to


@attrs.define(eq=False)
class Replay:
    """A part of the graph that runs on the runner. Values there go by the ids of their handles in the whole graph.

    Attributes:
        uploads: The nodes that no earlier replay has needed.
        sizes: PyTorch's expression for each input that only carries a named size.
        reads: The nodes whose values PyTorch takes from it.
        drops: The values on the runner that no later step needs.
        frees: The same for PyTorch's values.
    """

    graph: Graph
    uploads: dict[int, Node]
    sizes: dict[int, Any]
    reads: list[tuple[Node, int, Layout]]
    drops: list[int] = attrs.Factory(list)
    frees: list[Node] = attrs.Factory(list)

    def finish(self, needed: set[int]) -> None:
        """Makes outputs of what later steps need, and adds its own inputs to that."""
        graph, taken = self.graph, {tensor.id for tensor in self.graph.outputs.values()}
        more = {f"%{x.id}": x for op in graph.ops for x in op.outputs if x.id in needed and x.id not in taken}
        self.graph = Graph(
            graph.ops, graph.inputs, {**graph.outputs, **more}, graph.constants, conditions=graph.conditions
        )
        self.drops = list(taken.union(tensor.id for tensor in graph.inputs.values()) - needed)
        needed.update(tensor.id for tensor in graph.inputs.values() if tensor.id not in self.sizes)


@attrs.define(eq=False)
class Step:
    """A node that PyTorch computes, or whose ``known`` value is all that it needs."""

    node: Node
    known: Any
    frees: list[Node] = attrs.Factory(list)


class Program:
    """The steps for a graph, whose weights are inputs like the rest.

    Args:
        saved: The positions of the results that only the backward pass reads.
        updated: The new value of each input that is written to.

    Attributes:
        refused: The ops that run in PyTorch because we lack them.
        readings: As in ``NamedSizes``.
        saves: For each position of ``saved`` whose value can stay on the runner, its id and layout.
        kept: The id of the runner's copy of each cache: an input that was written to, or a result that extends one.
        superseded: The inputs whose copies those replace.
    """

    def __init__(
        self,
        module: GraphModule,
        saved: Set[int],
        updated: Mapping[Node, Node],
        name_of: Callable[[Node], str],
        origin_of: Callable[[Node], Origin],
    ) -> None:
        *nodes, output = module.graph.nodes
        results = {place: one for place, one in enumerate(output.args[0]) if isinstance(one, Node)}
        caches = {one: one for place, one in results.items() if place not in saved and _extended_by(one)}
        capture = Capture()
        with capture:
            placement = Placement(module, capture, name_of)
            for node in nodes:
                placement.run(node, origin_of(node))
            grown = {views_to(one)[0] for one in caches} - placement.in_pytorch
            caches = {one: new for one, new in (caches | dict(updated)).items() if placement.is_computed(new)}
            saves = {place: one for place, one in results.items() if place in saved and placement.can_save(one)}
            repeated, read = placement.repeated([one for place, one in results.items() if place not in saves], grown)
            wanted = read | {*caches.values(), *saves.values()}
            outputs = {}
            for node in filter(wanted.__contains__, nodes):
                with attributed_to(origin_of(node)):
                    outputs[node.name] = placement.runner_value(node)
            graph = simplified(capture.finish(outputs, Tree("none")), "eliminate_common_subexpressions")
        self.refused, self.readings = placement.refused, placement.sizes.readings
        self.saves = {place: (graph.outputs[one.name].id, Layout.of(value_of(one))) for place, one in saves.items()}
        self.kept = {node: graph.outputs[new.name].id for node, new in caches.items()}
        self.superseded = {*updated, *(old for node in caches for old in _extended_by(node))}
        self.steps = list(_schedule(nodes, placement, _Parts(graph, placement, read), repeated, wanted))
        self._link({*results.values(), *self.kept, *self.superseded})

    def _link(self, nodes: set[Node]) -> None:
        """Gives each replay the outputs that later ones need, and frees each value after its last use."""
        handles = {*self.kept.values(), *(handle for handle, _ in self.saves.values())}
        for step in reversed(self.steps):
            used = step.node.all_input_nodes if isinstance(step, Step) else step.uploads.values()
            step.frees = [node for node in used if node not in nodes]
            nodes.update(used)
            if isinstance(step, Replay):
                step.finish(handles)


def _extended_by(result: Node) -> list[Node]:
    """The input that a result is the concatenation of with newer values, or a window of that, as a cache is."""
    owner: Any = views_to(result)[0]
    parts = owner.args[0] if owner.target is torch.ops.aten.cat.default else []
    return [part for part in parts[:1] if part.op == "placeholder" and value_of(part).is_cpu]


def _schedule(
    nodes: Sequence[Node], placement: Placement, parts: "_Parts", repeated: set[Node], wanted: set[Node]
) -> Iterator[Replay | Step]:
    """A replay ends only where PyTorch needs one of its results for a node that cannot wait."""
    computed = {node for node in placement.in_pytorch | repeated if node.op != "placeholder"}
    uploads, late = set(placement.uploads.values()), set[Node]()
    for node in filter(computed.__contains__, reversed(nodes)):
        can_wait = node in repeated or is_write(node) or is_check(node) or is_view(node)
        if can_wait and node not in uploads and late.issuperset(computed.intersection(node.users)):
            late.add(node)
    pending: list[Node] = []
    for node in nodes:
        if node in computed and node not in late:
            reads = [] if placement.is_traced_size(node) else node.all_input_nodes
            if not parts.read.intersection(reads).isdisjoint(pending):
                yield parts.replay_for(pending)
                pending = []
            yield Step(node, placement.known_value(node))
        if node in wanted:
            pending.append(node)
    if pending:
        yield parts.replay_for(pending)
    yield from (Step(node, placement.known_value(node)) for node in nodes if node in late)


class _Parts:
    """Cuts the graph of all of the runner's ops into replays. An op joins the first one that needs it."""

    def __init__(self, whole: Graph, placement: Placement, read: set[Node]) -> None:
        self._whole, self._left, self.read = whole, list(whole.ops), read
        self._uploads = {whole.inputs[name].id: node for name, node in placement.uploads.items()}
        self._sizes = {dim.name: (whole.inputs[name], source) for name, dim, source in placement.size_inputs}
        self._names = {tensor.id: name for name, tensor in whole.inputs.items()}

    def replay_for(self, nodes: Sequence[Node]) -> Replay:
        outputs = {node.name: self._whole.outputs[node.name] for node in nodes}
        ops = without_dead_ops(self._left, [tensor.id for tensor in outputs.values()])
        made = {tensor.id for op in ops for tensor in op.outputs}
        self._left = [op for op in self._left if op.outputs[0].id not in made]
        used = {one.id: one for one in (*(x for op in ops for x in op.inputs), *outputs.values()) if one.id not in made}
        constants = {name: one for name, one in self._whole.constants.items() if used.pop(one.ir.id, None)}
        inputs = {self._names.get(handle, f"%{handle}"): tensor for handle, tensor in used.items()}
        dims = dims_in(ops, list(used.values()))
        conditions = tuple(one for one in self._whole.conditions if dims_in(one).keys() & dims.keys())
        axes = {size.name for tensor in used.values() for size in tensor.shape if type(size) is Dim}
        carriers = [self._sizes[name] for name in dims_in(conditions) | dims if name not in axes]
        inputs |= {self._names[tensor.id]: tensor for tensor, _ in carriers}
        return Replay(
            Graph(ops, inputs, outputs, constants, conditions=conditions),
            {handle: self._uploads.pop(handle) for handle in used if handle in self._uploads},
            {tensor.id: source for tensor, source in carriers},
            [(node, outputs[node.name].id, Layout.of(value_of(node))) for node in nodes if node in self.read],
        )
