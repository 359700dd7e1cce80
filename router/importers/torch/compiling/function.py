"""What AOTAutograd calls for a graph: for inference, or for the forward or backward pass of training."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import attrs
import torch
from torch._functorch._aot_autograd import descriptors
from torch.fx import GraphModule, Node

from ir import Origin
from router.importers.torch import patterns
from router.importers.torch.backend_state import BackendState
from router.importers.torch.compiling import rewrites
from router.importers.torch.compiling.copies import Copy
from router.importers.torch.compiling.fallback import Fallback
from router.importers.torch.compiling.layouts import Saved, can_cross
from router.importers.torch.compiling.nodes import is_tensor, value_of
from router.importers.torch.compiling.program import Program, Replay
from router.importers.torch.compiling.running import Bound, Call
from router.importers.torch.origins import Paths


@attrs.define
class Context:
    """What the graphs of one of Dynamo's subgraphs share.

    Attributes:
        placeholders: The subgraph's.
        arguments: Those of the call that is under way. AOTAutograd passes some on as other objects.
        paths: Those of the latest call.
    """

    state: BackendState
    fallback: Fallback
    frozen: bool
    placeholders: list[Node]
    arguments: tuple[Any, ...] = ()
    paths: Paths = attrs.Factory(lambda: Paths({}))


class Function:
    """Layers of one class share a subgraph, so it has a program for each layer, with that layer's scopes.

    Attributes:
        written: The positions of the subgraph's arguments that it writes to.
        merged: Those of the arguments that share written memory, so that it takes their base instead.
    """

    def __init__(self, module: GraphModule, context: Context, *, is_training: bool) -> None:
        self._module, self._context, graph = module, context, module.graph
        self._boxed_call = True  # AOTAutograd passes a list, so that each argument can be freed at its last use.
        self._placeholders = graph.find_nodes(op="placeholder")
        kinds = graph.output_node().meta["desc"]
        saved = [place for place, kind in enumerate(kinds) if type(kind).__name__.startswith("SavedForBackwards")]
        self._saved = range(saved[0], saved[-1] + 1) if saved else range(0)
        patterns.restore_gelus(graph)
        patterns.restore_linears(graph)
        patterns.restore_masks(graph)
        rewrites.use_aten_casts(graph)
        rewrites.draw_ahead(graph)
        self._updated = rewrites.write_only_changes(graph, self._saved)
        new_values = set(self._updated.values())  # The runner keeps them, for the next graph that reads those inputs.
        graph.eliminate_dead_code(lambda node: node in new_values or _has_effects(node))
        self._results: Any = graph.output_node().args[0]
        changes: list[Any] = [one.mutated_input for one in kinds if isinstance(one, descriptors.InputMutationAOTOutput)]
        changes += [node.meta.get("desc") for node in self._updated]
        self.written = {kind.idx for kind in changes if isinstance(kind, descriptors.PlainAOTInput)}
        sources = {node: node.meta.get("desc") for node in self._placeholders}
        plain = {kind.idx for kind in sources.values() if isinstance(kind, descriptors.PlainAOTInput)}
        has_bases = any(hasattr(kind, "base_of") for kind in sources.values())
        self.merged = set(range(len(context.placeholders))) - plain if has_bases else set()
        self.written |= self.merged
        self._named = {
            node: kind.idx
            for node, kind in sources.items()
            if isinstance(kind, descriptors.PlainAOTInput) and _is_weight(context.placeholders[kind.idx], node)
        }
        self._weights = {node: place for node, place in self._named.items() if place not in self.written}
        self._is_trained = [
            is_training and context.placeholders[place].meta["example_value"].requires_grad
            for place in self._weights.values()
        ]
        self._programs: dict[Hashable, Program] = {}
        self._passing: list[Copy] = []

    def __call__(self, args: list[Any]) -> list[Any]:
        state = self._context.state
        arguments = dict(zip(self._placeholders, args, strict=True))
        args.clear()
        with state.call():
            bound, weights = self._bound(arguments)
            call = Call(bound, state.client, state.copies, weights)
            try:
                return call.run(arguments, self._results)
            finally:
                for copy in set(self._passing).difference(call.passing):
                    if copy.is_current:
                        state.copies.discard(id(copy.tensor()))
                self._passing = call.passing

    def _bound(self, arguments: Mapping[Node, Any]) -> tuple[Bound, list[Copy]]:
        """The program for this call's weights, and their copies."""
        context, state = self._context, self._context.state
        tensors = list(map(context.arguments.__getitem__, self._weights.values()))
        copies = state.copies.of(tensors, frozen=context.frozen)
        if (bound := state.bound(self, self._key(copies))) is None:
            copies = state.copies.of(tensors) if context.frozen else copies  # What is bound must at least fit.
            key = self._key(copies)
            bound = state.bound(self, key) or state.keep(self, key, self._bind(key))
        for copy in copies:
            if copy.unsettled:
                copy.unsettled -= 1
        context.paths = bound.paths
        return bound, copies

    def _key(self, copies: list[Copy]) -> tuple[Copy | int, ...]:
        """The copy of each weight that is a constant, and the id of each that is an input."""
        pairs = zip(copies, self._is_trained, strict=True)
        return tuple([id(copy.tensor()) if is_trained or copy.unsettled else copy for copy, is_trained in pairs])

    def _bind(self, key: tuple[Copy | int, ...]) -> Bound:
        context, weights = self._context, dict(zip(self._weights, key, strict=True))
        sources = {node: context.placeholders[place] for node, place in self._named.items()}
        tensors = {node: context.arguments[place] for node, place in self._named.items()}
        paths = Paths({sources[node]: tensor for node, tensor in tensors.items()})
        names = {node: paths.name_of(source) for node, source in sources.items()}
        program = self._program(paths, names, paths.origin_of)
        constants = {}
        for node in (node for step in program.steps if isinstance(step, Replay) for node in step.uploads.values()):
            if isinstance(copy := weights.get(node), Copy):
                constants[node] = context.state.copies.value_of(copy, tensors[node], names[node])
                copy.is_constant = True
        inputs = {node: place for place, node in enumerate(weights) if node not in constants}
        return Bound.of(program, paths, names, constants, inputs)

    def _program(self, paths: Paths, names: Mapping[Node, str], origin_of: Callable[[Node], Origin]) -> Program:
        if (program := self._programs.get(paths.key)) is None:
            program = Program(self._module, self._saved, self._updated, lambda x: names.get(x, x.name), origin_of)
            self._context.fallback.ops(program.refused)
            self._programs[paths.key] = program
        return program


class Backward(Function):
    """Its weights are among the values that the forward pass saved."""

    def _bound(self, arguments: Mapping[Node, Any]) -> tuple[Bound, list[Copy]]:
        paths = next((one.paths for one in arguments.values() if type(one) is Saved), self._context.paths)
        if (bound := self._context.state.bound(self, key := (paths.key,))) is None:
            program = self._program(paths, {}, lambda node: attrs.evolve(paths.origin_of(node), backward=True))
            bound = self._context.state.keep(self, key, Bound.of(program, paths, {}, {}, {}))
        return bound, []


def _has_effects(node: Node) -> bool:
    return node.is_impure() and node.target is not torch.ops.aten._assert_tensor_metadata.default


def _is_weight(placeholder: Node, node: Node) -> bool:
    example: Any = placeholder.meta.get("example_value")
    marks = placeholder.meta.get("tensor_dict", ())
    is_static = isinstance(example, torch.nn.Parameter) or "_dynamo_static_input_type" in marks
    return is_static and is_tensor(node) and can_cross(value_of(node)) and all(type(n) is int for n in example.shape)
