"""One call of a program."""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np
import torch
from torch.fx import Node
from torch.fx.node import map_aggregate

from ir import Constant, Graph
from router.arguments import bind_inputs
from router.client import Client, queue_of
from router.importers.torch.compiling.copies import Copies, Copy
from router.importers.torch.compiling.layouts import Saved, as_real, fetched
from router.importers.torch.compiling.nodes import SYMBOLIC
from router.importers.torch.compiling.program import Program, Replay, Step
from router.importers.torch.compiling.sizes import evaluated, numbers_in
from router.importers.torch.origins import Paths
from router.tensor import HeldTensor, Tensor

_LEAST_KEPT_BYTES = 1 << 16  # A smaller argument is sent again, even if the last call had it too.


@attrs.frozen
class Bound:
    """A program for one module's weights.

    Attributes:
        names: Those of the weights.
        changing: The weights that are inputs, each with its place among all of them. The others are constants.
        graphs: The graph of each replay, with those constants.
        uploads: What is left of each replay's.
    """

    program: Program
    paths: Paths
    names: Mapping[Node, str]
    changing: Mapping[Node, int]
    graphs: Mapping[Replay, Graph]
    uploads: Mapping[Replay, Mapping[int, Node]]

    @staticmethod
    def of(
        program: Program,
        paths: Paths,
        names: Mapping[Node, str],
        constants: Mapping[Node, Tensor],
        changing: Mapping[Node, int],
    ) -> "Bound":
        replays = [step for step in program.steps if isinstance(step, Replay)]
        held = {key: constants[node] for step in replays for key, node in step.uploads.items() if node in constants}
        graphs = {step: _with_weights(step.graph, held) for step in replays}
        uploads = {step: {key: node for key, node in step.uploads.items() if key not in held} for step in replays}
        return Bound(program, paths, names, changing, graphs, uploads)


def _with_weights(graph: Graph, weights: Mapping[int, Tensor]) -> Graph:
    inputs = {name: x for name, x in graph.inputs.items() if x.id not in weights}
    constants = {name: Constant(x, HeldTensor(weights[x.id])) for name, x in graph.inputs.items() if x.id in weights}
    return Graph(graph.ops, inputs, graph.outputs, {**constants, **graph.constants}, conditions=graph.conditions)


class Call:
    """Holds PyTorch's values by node, and the runner's by their ids in the program.

    Attributes:
        passing: The copies of large arguments, which the next call may have too.
    """

    def __init__(self, bound: Bound, client: Client, copies: Copies, weights: Sequence[Copy]) -> None:
        self._bound, self._client, self._copies = bound, client, copies
        self._weights = {node: weights[place] for node, place in bound.changing.items()}
        self._values: dict[Node, Any] = {}
        self._on_runner: dict[int, Tensor] = {}
        self._sizes: dict[Any, int] = {}
        self.passing: list[Copy] = []

    def run(self, arguments: dict[Node, Any], results: Sequence[Any]) -> list[Any]:
        program, self._values = self._bound.program, arguments
        for node in filter(arguments.__contains__, program.readings):
            self._read_sizes(node)
        for step in program.steps:
            if isinstance(step, Replay):
                self._replay(step)
            else:
                self._compute(step)
            for node in step.frees:
                self._values.pop(node, None)
        caches = [(self._values[node], self._on_runner[key]) for node, key in program.kept.items()]
        self._copies.keep([(tensor, value) for tensor, value in caches if tensor.is_cpu])
        saves = {
            place: Saved(self._on_runner[key], layout, self._bound.paths)
            for place, (key, layout) in program.saves.items()
        }
        return [saves[place] if place in saves else self._argument(one) for place, one in enumerate(results)]

    def _replay(self, step: Replay) -> None:
        graph = self._bound.graphs[step]
        self._upload(self._bound.uploads[step])
        sizes = {key: np.empty((max(evaluated(size, self._sizes), 0), 0), np.uint8) for key, size in step.sizes.items()}
        inputs = [sizes[x.id] if x.id in sizes else self._on_runner[x.id] for x in graph.inputs.values()]
        outputs = queue_of(self._client).call(graph, bind_inputs(graph, tuple(inputs), {}))
        self._on_runner.update(zip([x.id for x in graph.outputs.values()], outputs, strict=True))
        reads = [(node, self._on_runner[key], layout) for node, key, layout in step.reads]
        del inputs, outputs  # The runner can write over an old cache only if that is dropped before the first read.
        for key in step.drops:
            self._on_runner.pop(key, None)
        for node, value, layout in reads:
            self._values[node] = layout.read(value)

    def _upload(self, nodes: Mapping[int, Node]) -> None:
        copies, names, superseded = self._copies, self._bound.names, self._bound.program.superseded
        tracked = [node for node in nodes.values() if node not in self._weights and self._may_have_copy(node)]
        new = [node for node in tracked if self._values[node] not in copies]
        found = dict(zip(tracked, copies.of([self._values[node] for node in tracked]), strict=True))
        for node in new:
            found[node].is_passing = True
        self.passing += [copy for copy in found.values() if copy.is_passing]
        for key, node in nodes.items():
            value = self._values[node]
            if copy := self._weights.get(node) or found.get(node):
                self._on_runner[key] = copies.value_of(copy, value, names.get(node))
            elif type(value) is Saved:
                self._on_runner[key] = value.value
            else:
                self._on_runner[key] = self._client.tensor(as_real(value), name=names.get(node))
        for node in superseded.intersection(nodes.values()):
            copies.discard(id(self._values[node]))

    def _may_have_copy(self, node: Node) -> bool:
        value, program = self._values[node], self._bound.program
        if node.op != "placeholder" or not isinstance(value, torch.Tensor) or type(value) is Saved:
            return False
        is_worth_keeping = value.is_cpu and value.nbytes >= _LEAST_KEPT_BYTES and node not in program.superseded
        return is_worth_keeping or value in self._copies

    def _compute(self, step: Step) -> None:
        node: Any = step.node
        if step.known is None:
            args, kwargs = map_aggregate((node.args, node.kwargs), self._argument)
            self._values[node] = node.target(*args, **kwargs)
        else:
            self._values[node] = self._argument(step.known)
        if node in self._bound.program.readings:
            self._read_sizes(node)

    def _argument(self, argument: Any) -> Any:
        if isinstance(argument, Node):
            return fetched(self._values[argument])
        return evaluated(argument, self._sizes) if isinstance(argument, SYMBOLIC) else argument

    def _read_sizes(self, node: Node) -> None:
        numbers = numbers_in(self._values[node])
        self._sizes.update((symbol, numbers[place]) for symbol, place in self._bound.program.readings[node])
