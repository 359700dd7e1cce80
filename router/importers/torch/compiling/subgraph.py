"""One of Dynamo's subgraphs, which AOTAutograd traces into graphs without aliases or writes."""

from collections.abc import Hashable, Sequence
from typing import Any

import torch
from functorch.compile import default_partition
from torch._dynamo.backends.common import aot_autograd
from torch.fx import GraphModule, Node

from ir.dim import MAX_SIZE
from ir.lru import LruCache
from router.importers.torch.compiling import aliases
from router.importers.torch.compiling.decomposing import decompositions
from router.importers.torch.compiling.function import Backward, Context, Forward
from router.importers.torch.compiling.rewrites import save_draws, save_less_for_attention
from router.importers.torch.origins import origin_of, pin_origin

MAX_LAYOUTS = 32
"""How many traces a subgraph keeps for arguments that it writes to and that share memory."""

_BY_ADDRESS = "writes to what as_strided views, or through a view that overlaps itself or has gaps"
_SHARED = "writes to an input that overlaps another, in a way that PyTorch cannot trace"
_HUGE = "takes an integer that is too large for a named size"
_NESTED = "takes a nested tensor, or compiled autograd's list of tensors"


class Subgraph:
    """Takes weights, inputs and sizes, all as arguments.

    AOTAutograd replaces written arguments that share memory with their base, which works only with numbers for sizes
    and offsets. Dynamo guards neither offsets nor sharing. So such a call has a trace for its exact layout.
    """

    def __init__(self, module: GraphModule, examples: Sequence[Any], context: Context) -> None:
        self._module, self._context = module, context
        for node in module.graph.nodes:
            pin_origin(node)
        self._obstacle = _obstacle(module, examples)
        module.recompile()
        is_plain = not (self._obstacle or aliases.writes_to_shared_input(module.graph))
        examples = list(map(aliases.traced_example, context.placeholders, examples))
        self._general = _Trace(module, examples, context) if is_plain else None
        self._integers = [place for place, one in enumerate(examples) if isinstance(one, torch.SymInt)]
        self._exact: LruCache[Hashable, _Trace | None] = LruCache(MAX_LAYOUTS)

    def __call__(self, *args: Any) -> Any:
        context = self._context
        is_huge = not self._obstacle and any(abs(args[place]) >= MAX_SIZE for place in self._integers)
        with context.state.lock:
            if trace := None if self._obstacle or is_huge else self._trace_for(args):
                outer, context.arguments = context.arguments, args
                try:
                    return trace.run(args)
                finally:
                    context.arguments = outer
        reason, node = self._obstacle or (_HUGE if is_huge else _SHARED, _first_op(self._module))
        context.fallback.subgraph(reason, origin_of(node).place)
        return self._module(*args)

    def _trace_for(self, args: Sequence[Any]) -> "_Trace | None":
        if (trace := self._general) and not trace.merged and not trace.misses_overlap(args):
            return trace
        if (layout := aliases.layout_of(args)) not in self._exact:
            self._exact.store(layout, self._exact_trace(args))
        trace = self._exact.lookup(layout)
        return None if trace is None or trace.misses_overlap(args) else trace

    def _exact_trace(self, args: Sequence[Any]) -> "_Trace | None":
        try:
            trace = _Trace(self._module, args, self._context)
        except (AssertionError, RuntimeError):  # As for inputs of two dtypes, or one that is detached from the other.
            return None
        return None if None in trace.returned.values() else trace


class _Trace:
    """What AOTAutograd makes of a subgraph. ``written`` and ``merged`` are as in ``Forward``.

    Attributes:
        returned: The results in merged arguments, as from ``results_in``. It makes those as if the base were the input.
    """

    def __init__(self, module: GraphModule, examples: Sequence[Any], context: Context) -> None:
        self.written: set[int] = set()
        self.merged: set[int] = set()

        def forward(graph: GraphModule, *, is_training: bool) -> Forward:
            function = Forward(graph, context, is_training=is_training)
            self.written, self.merged = function.written, function.merged
            return function

        self._compiled = aot_autograd(
            inference_compiler=lambda graph, _: forward(graph, is_training=False),
            fw_compiler=lambda graph, _: forward(graph, is_training=True),
            bw_compiler=lambda graph, _: Backward(graph, context),
            partition_fn=_partition,
            decompositions=decompositions(),
            keep_inference_input_mutations=True,
        )(module, examples)
        self.returned = aliases.results_in(module.graph, self.merged) if self.merged else {}

    def run(self, args: Any) -> list[Any]:
        results = list(self._compiled(*args))
        for result, argument in self.returned.items():
            results[result] = args[argument]
        return results

    def misses_overlap(self, args: Sequence[Any]) -> bool:
        return bool(self.written) and aliases.has_untraced_overlap(args, self.written, self.merged)


def _obstacle(module: GraphModule, examples: Sequence[Any]) -> tuple[str, Node] | None:
    """Why every call has to run in PyTorch, and where."""
    if any(isinstance(one, list | tuple) or (isinstance(one, torch.Tensor) and one.is_nested) for one in examples):
        return _NESTED, _first_op(module)
    write = aliases.write_by_address(module.graph)
    return (_BY_ADDRESS, write) if write else None


def _first_op(module: GraphModule) -> Any:
    return next(node for node in module.graph.nodes if node.op != "placeholder")


def _partition(joint: GraphModule, *args: Any, **kwargs: Any) -> Any:
    save_less_for_attention(joint.graph)
    save_draws(joint.graph)
    return default_partition(joint, *args, **kwargs)
