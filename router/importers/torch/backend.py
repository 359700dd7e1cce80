"""The backend of ``torch.compile``, which hands it each subgraph of a model between graph breaks."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import torch
from torch.export.graph_signature import InputKind
from torch.fx import GraphModule, Interpreter, Node
from torch.fx.traceback import preserve_node_meta

from ir import Graph, OpstreamError
from ir.lru import LruCache
from ir.passes.pipeline import simplified
from router.capturing import capture
from router.errors import CaptureError
from router.importers.torch.backend_state import BackendState, CachedWeight
from router.importers.torch.inputs import spec_of
from router.importers.torch.lowering import Weight, lower
from router.importers.torch.origins import Paths, pin_origin
from router.importers.torch.tracing import changed_inputs, check_writes, trace
from router.tensor import Tensor

MAX_SPECIALISATIONS = 32


def backend(module: GraphModule, examples: Sequence[Any], options: Mapping[str, Any] | None = None, **rest: Any) -> Any:
    if rest:
        raise OpstreamError(f"the opstream backend of torch.compile takes options, and no {' or '.join(rest)}")
    gpus = [one.device for one in examples if isinstance(one, torch.Tensor) and one.is_cuda]
    return _Subgraph(module, BackendState.of(options or {}, f"torch:{gpus[0]}" if gpus else "numpy"))


class _Subgraph:
    """Takes weights, inputs and sizes, all as arguments. It is traced again for new shapes, strides and numbers."""

    def __init__(self, module: GraphModule, state: BackendState) -> None:
        self._module, self._state = module, state
        self._placeholders = module.graph.find_nodes(op="placeholder")
        self._specialisations = LruCache[object, _Specialisation](MAX_SPECIALISATIONS)
        results = module.graph.find_nodes(op="output")[0].all_input_nodes
        self._needs_gradients = any(
            node.op != "placeholder" and getattr(node.meta.get("example_value"), "requires_grad", False)
            for node in results
        )
        self._reads_offsets = any(
            re.search("as_strided|storage_offset", str(node.target)) for node in module.graph.nodes
        )
        for node in module.graph.nodes:
            pin_origin(node)
            if getattr(node.target, "__name__", "") == "_get_data_attr":  # Export cannot follow .data.
                node.target = torch.detach

    def __call__(self, *args: Any) -> list[Any]:
        # PyTorch 2.11 does not compile again when parameters are frozen.
        if self._needs_gradients and any(getattr(value, "requires_grad", False) for value in args):
            raise CaptureError(
                "this call needs gradients, but the opstream backend of torch.compile runs inference alone; "
                "call the model under torch.no_grad() or torch.inference_mode()"
            )
        given = {
            node: value.item() if _is_number(node, value) else value
            for node, value in zip(self._placeholders, args, strict=True)
        }
        key = tuple(map(self._signature, given.values()))
        with self._state.call():
            if (specialised := self._specialisations.lookup(key)) is None:
                specialised = _Specialisation(self._module, given)
                self._specialisations.store(key, specialised)
            return specialised.run(self._state, given)

    def _signature(self, argument: Any) -> object:
        """The properties of an argument that a trace depends on."""
        if not isinstance(argument, torch.Tensor):
            return repr(argument)
        return argument.shape, argument.dtype, argument.stride(), self._reads_offsets and argument.storage_offset()


def _is_number(node: Node, value: Any) -> bool:
    """PyTorch passes a float that has changed between calls as a tensor, which the subgraph unwraps."""
    return isinstance(value, torch.Tensor) and bool(node.users) and all(user.target == "item" for user in node.users)


def _is_weight(node: Node) -> bool:
    example = node.meta.get("example_value")
    return isinstance(example, torch.nn.Parameter) or "_dynamo_static_input_type" in node.meta.get("tensor_dict", ())


class _Bound(torch.nn.Module):
    """A subgraph with its numbers filled in. It returns its new tensors, and stores all results in ``results``."""

    def __init__(self, module: GraphModule, given: dict[Node, Any], results: list[Any]) -> None:
        super().__init__()
        numbers = {node: value for node, value in given.items() if not isinstance(value, torch.Tensor)}
        items = {user: value for node, value in numbers.items() for user in node.users if user.target == "item"}
        nodes = [node for node in given if node not in numbers]

        def call(*tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
            with preserve_node_meta():
                found = Interpreter(module).run(initial_env=numbers | items | dict(zip(nodes, tensors, strict=True)))
            sources = {id(tensor): node for node, tensor in zip(nodes, tensors, strict=True)}
            results[:] = [
                sources.get(id(one), _Layout.of(one)) if isinstance(one, torch.Tensor) else one for one in found
            ]
            return tuple(one for one, result in zip(found, results, strict=True) if isinstance(result, _Layout))

        self.call = call

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return self.call(*tensors)


@attrs.frozen
class _Layout:
    """Where and how PyTorch would have stored a result. The code after a graph break may depend on that."""

    strides: tuple[int, ...]
    device: torch.device

    @staticmethod
    def of(tensor: torch.Tensor) -> "_Layout":
        return _Layout(tensor.stride(), tensor.device)

    def applied(self, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.stride() == self.strides:
            return tensor.to(self.device)
        model = torch.empty_strided(tensor.shape, self.strides, dtype=tensor.dtype, device="meta")
        return torch.empty_like(model, device=self.device).copy_(tensor)


class _Specialisation:
    """A subgraph for one set of shapes. Layers of one class share a subgraph, so it has a graph for each layer."""

    def __init__(self, module: GraphModule, given: dict[Node, Any]) -> None:
        self._tensors = [node for node, value in given.items() if isinstance(value, torch.Tensor)]
        self._results: list[Any] = []
        bound = _Bound(module, given, self._results)
        self._program = trace(bound, [given[node] for node in self._tensors], "the compiled model", gradients=False)
        self._changes = changed_inputs(self._program)
        self._changed = [self._tensors[position] for position in self._changes]
        self._weights = [node for node in self._tensors if _is_weight(node) and node not in self._changed]
        self._inputs = [node for node in self._tensors if node not in self._weights]

    def run(self, state: BackendState, given: dict[Node, Any]) -> list[Any]:
        check_writes([given[node] for node in self._tensors], self._changes)
        weights = {node: state.cached(given[node]) for node in self._weights}
        graph = state.graph(self, list(weights.values()), lambda: self._graph(state, given, weights))
        inputs = {node.name: given[node] for node in self._inputs}
        values = iter([out.torch() for out in state.client.run(graph, **inputs)])
        with torch.no_grad():
            for node in self._changed:
                given[node].copy_(next(values))
        return [
            one.applied(next(values)) if isinstance(one, _Layout) else given[one] if isinstance(one, Node) else one
            for one in self._results
        ]

    def _graph(self, state: BackendState, given: dict[Node, Any], weights: dict[Node, CachedWeight]) -> Graph:
        paths = Paths({node: given[node] for node in weights})
        named = {node: Weight(paths.name_of(node), given[node]) for node in weights}
        cached = {named[node]: weight for node, weight in weights.items()}

        def hold(weight: Weight) -> Tensor:
            return cached[weight].on(state.client, weight)

        def forward(**inputs: Tensor) -> list[Any]:
            rest = iter([named.get(node) or inputs[node.name] for node in self._tensors])
            values = [
                next(rest) if spec.kind is InputKind.USER_INPUT else self._program.constants[str(spec.target)]
                for spec in self._program.graph_signature.input_specs
            ]
            return lower(self._program, values, hold, paths.origin_of)

        specs = {node.name: spec_of(paths.name_of(node), given[node]) for node in self._inputs}
        return simplified(capture(forward, **specs), "eliminate_common_subexpressions")
