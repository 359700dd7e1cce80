"""The backend of ``torch.compile``, which hands it each subgraph of a model between graph breaks."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from functorch.compile import default_partition
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.exc import RestartAnalysis
from torch.fx import GraphModule

from ir import OpstreamError
from router.importers.torch.backend_state import CLIENT_OPTIONS, BackendState
from router.importers.torch.compiling import aliases, fallback
from router.importers.torch.compiling.decomposing import decompositions
from router.importers.torch.compiling.function import Backward, Context, Function
from router.importers.torch.compiling.rewrites import save_less_for_attention
from router.importers.torch.origins import origin_of, pin_origin

_SWITCHES = ("strict", "frozen")
_BY_ADDRESS = "writes through as_strided, or through a view that overlaps itself or has gaps"
_SHARED = "writes to an input that overlaps another, in a way that PyTorch cannot trace"


def backend(module: GraphModule, examples: Sequence[Any], options: Mapping[str, Any] | None = None, **rest: Any) -> Any:
    if rest:
        raise OpstreamError(f"the opstream backend of torch.compile takes options, and no {' or '.join(rest)}")
    options = dict(options or {})
    if unknown := [name for name in options if name not in (known := CLIENT_OPTIONS + _SWITCHES)]:
        raise OpstreamError(f"the opstream backend has no option {unknown[0]!r}; it takes {', '.join(known)}")
    switches = {name: options.pop(name, False) for name in _SWITCHES}
    for name, value in switches.items():
        if not isinstance(value, bool):
            raise OpstreamError(f"the opstream backend's option {name!r} is True or False, not {value!r}")
    gpus = [one.device for one in examples if isinstance(one, torch.Tensor) and one.is_cuda]
    state = BackendState.of(options, f"torch:{gpus[0]}" if gpus else "numpy")
    placeholders = module.graph.find_nodes(op="placeholder")
    return _Subgraph(
        module, examples, Context(state, fallback.Fallback(switches["strict"]), switches["frozen"], placeholders)
    )


backend.reset = fallback.warned.clear  # type: ignore[attr-defined]  # For torch.compiler.reset().


class _Subgraph:
    """Takes weights, inputs and sizes, all as arguments. AOTAutograd turns it into graphs without aliases or writes."""

    def __init__(self, module: GraphModule, examples: Sequence[Any], context: Context) -> None:
        self._module, self._context = module, context
        self._written: set[int] = set()
        self._merged: set[int] = set()
        for node in module.graph.nodes:
            pin_origin(node)
        self._by_address = aliases.write_by_address(module.graph)
        module.recompile()
        self._compiled = None if self._by_address else self._compile(examples)
        self._positions = aliases.positions(examples, self._merged)

    def __call__(self, *args: Any) -> Any:
        context = self._context
        if self._compiled and self._is_as_traced(args):
            with context.state.lock:
                outer, context.arguments = context.arguments, args
                try:
                    return self._compiled(*args)
                finally:
                    context.arguments = outer
        node = self._by_address or next(node for node in self._module.graph.nodes if node.op != "placeholder")
        context.fallback.subgraph(_BY_ADDRESS if self._by_address else _SHARED, origin_of(node).place)
        return self._module(*args)

    def _is_as_traced(self, args: Sequence[Any]) -> bool:
        has_moved = self._merged and aliases.positions(args, self._merged) != self._positions
        return not (has_moved or aliases.has_untraced_overlap(args, self._written, self._merged))

    def _compile(self, examples: Sequence[Any]) -> Any:
        """Gives None where inputs that share memory are too much for AOTAutograd."""
        shared = aliases.shared_inputs(self._module.graph)
        aliases.fix_sizes(shared)
        try:
            compiled = aot_autograd(
                inference_compiler=lambda graph, _: self._function(graph, is_training=False),
                fw_compiler=lambda graph, _: self._function(graph, is_training=True),
                bw_compiler=lambda graph, _: Backward(graph, self._context, is_training=True),
                partition_fn=_partition,
                decompositions=decompositions(),
                keep_inference_input_mutations=True,
            )(self._module, examples)
        except (AssertionError, IndexError, RuntimeError) as error:
            if not shared or isinstance(error, RestartAnalysis):
                raise
            return None
        # It would make such a view from the inputs' common base as if that were the input.
        return None if self._merged and aliases.gives_views_of(self._module.graph, shared) else compiled

    def _function(self, module: GraphModule, *, is_training: bool) -> Function:
        function = Function(module, self._context, is_training=is_training)
        self._written, self._merged = function.written | function.merged, function.merged
        return function


def _partition(joint: GraphModule, *args: Any, **kwargs: Any) -> Any:
    save_less_for_attention(joint.graph)
    return default_partition(joint, *args, **kwargs)
