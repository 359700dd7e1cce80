"""What AOTAutograd calls for a graph: for inference, or for the forward or backward pass of training."""

import abc
import itertools
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import attrs
import torch
from torch._functorch._aot_autograd import descriptors
from torch.fx import GraphModule, Node

from ir import Origin
from ir.lru import LruCache
from router.importers.torch.compiling import rewrites
from router.importers.torch.compiling.copies import SETTLING_CALLS, Copy
from router.importers.torch.compiling.fallback import Fallback
from router.importers.torch.compiling.holdings import MAX_MODULES, Holdings
from router.importers.torch.compiling.layouts import Saved, can_cross
from router.importers.torch.compiling.nodes import is_tensor, value_of
from router.importers.torch.compiling.program import Program, Replay
from router.importers.torch.compiling.running import Bound, Call
from router.importers.torch.origins import Paths

_SAVED = descriptors.SavedForBackwardsAOTOutput


@attrs.define
class Context:
    """What the graphs of one of Dynamo's subgraphs share.

    Attributes:
        placeholders: The subgraph's.
        arguments: Those of the call that is under way. AOTAutograd passes some on as other objects.
        paths: Those of the latest call.
    """

    state: Holdings
    fallback: Fallback
    frozen: bool
    placeholders: list[Node]
    arguments: tuple[Any, ...] = ()
    paths: Paths = attrs.Factory(lambda: Paths({}))


class Function(abc.ABC):
    """Layers of one class share a subgraph, so it has a program for each layer, with that layer's scopes."""

    def __init__(self, module: GraphModule, context: Context) -> None:
        self._module, self._context, graph = module, context, module.graph
        self._boxed_call = True  # AOTAutograd passes a list, so that each argument can be freed at its last use.
        self._placeholders = graph.find_nodes(op="placeholder")
        self._kinds = graph.output_node().meta["desc"]
        self._saved = {place for place, kind in enumerate(self._kinds) if type(kind) is _SAVED}
        self._updated = rewrites.rewrite(graph, self._saved)
        self._results: Any = graph.output_node().args[0]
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

    @abc.abstractmethod
    def _bound(self, arguments: Mapping[Node, Any]) -> tuple[Bound, list[Copy]]:
        """The program for this call's weights, and their copies."""

    def _program(self, paths: Paths, names: Mapping[Node, str], origin_of: Callable[[Node], Origin]) -> Program:
        if (program := self._programs.get(paths.key)) is None:
            program = Program(self._module, self._saved, self._updated, lambda x: names.get(x, x.name), origin_of)
            self._context.fallback.ops(program.refused)
            self._programs[paths.key] = program
        return program


class Forward(Function):
    """For inference too.

    Attributes:
        written: The positions of the subgraph's arguments that it writes to.
        merged: Those of the arguments that share written memory, so that it takes their base instead.
    """

    def __init__(self, module: GraphModule, context: Context, *, is_training: bool) -> None:
        super().__init__(module, context)
        sources = {node: node.meta.get("desc") for node in self._placeholders}
        plain = {node: kind.idx for node, kind in sources.items() if isinstance(kind, descriptors.PlainAOTInput)}
        has_bases = any(hasattr(kind, "base_of") for kind in sources.values())
        self.merged = set(range(len(context.placeholders))).difference(plain.values()) if has_bases else set()
        changed = [kind.mutated_input for kind in self._kinds if isinstance(kind, descriptors.InputMutationAOTOutput)]
        self.written = self.merged | {
            plain[node] for node in plain if node in self._updated or sources[node] in changed
        }
        self._named = {node: place for node, place in plain.items() if _is_weight(context.placeholders[place], node)}
        self._weights = {node: place for node, place in self._named.items() if place not in self.written}
        examples = [context.placeholders[place].meta["example_value"] for place in self._weights.values()]
        self._is_parameter = [isinstance(example, torch.nn.Parameter) for example in examples]
        self._is_trained = [is_training and example.requires_grad for example in examples]
        self._modules = LruCache[tuple[int, ...], None](MAX_MODULES)  # By the ids of their parameters.

    def _bound(self, arguments: Mapping[Node, Any]) -> tuple[Bound, list[Copy]]:
        context, state = self._context, self._context.state
        tensors = list(map(context.arguments.__getitem__, self._weights.values()))
        copies = state.copies.of(tensors, frozen=context.frozen)
        if (bound := state.bound(self, self._key(copies))) is None:
            self._unsettle_new_buffers(copies)
            if (bound := state.bound(self, self._key(copies))) is None:
                copies = state.copies.of(tensors) if context.frozen else copies  # What is bound must at least fit.
                bound = state.keep(self, key := self._key(copies), self._bind(key))
        for copy in copies:
            if copy.unsettled:
                copy.unsettled -= 1
        context.paths = bound.paths
        return bound, copies

    def _key(self, copies: list[Copy]) -> tuple[Copy | int | None, ...]:
        """The copy of each weight that is a constant. A parameter that is an input tells modules apart by its id."""
        return tuple(
            [
                (id(copy.tensor()) if is_parameter else None) if is_trained or copy.unsettled else copy
                for copy, is_parameter, is_trained in zip(copies, self._is_parameter, self._is_trained, strict=True)
            ]
        )

    def _unsettle_new_buffers(self, copies: list[Copy]) -> None:
        """A module that has been called before may assign a new tensor to a buffer on every call."""
        module = tuple(id(copy.tensor()) for copy in itertools.compress(copies, self._is_parameter))
        for copy, is_parameter in zip(copies, self._is_parameter, strict=True):
            if module in self._modules and copy.value is None and not is_parameter:
                copy.unsettled = SETTLING_CALLS
        self._modules.store(module, None)

    def _bind(self, key: tuple[Copy | int | None, ...]) -> Bound:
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


class Backward(Function):
    """Its weights are among the values that the forward pass saved."""

    def _bound(self, arguments: Mapping[Node, Any]) -> tuple[Bound, list[Copy]]:
        paths = next((one.paths for one in arguments.values() if type(one) is Saved), self._context.paths)
        if (bound := self._context.state.bound(self, key := (paths.key,))) is None:
            program = self._program(paths, {}, lambda node: attrs.evolve(paths.origin_of(node), backward=True))
            bound = self._context.state.keep(self, key, Bound.of(program, paths, {}, {}, {}))
        return bound, []


def _is_weight(placeholder: Node, node: Node) -> bool:
    example: Any = placeholder.meta.get("example_value")
    marks = placeholder.meta.get("tensor_dict", ())
    is_static = isinstance(example, torch.nn.Parameter) or "_dynamo_static_input_type" in marks
    return is_static and is_tensor(node) and can_cross(value_of(node)) and all(type(n) is int for n in example.shape)
