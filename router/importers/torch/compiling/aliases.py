"""Finds the aliases and writes that AOTAutograd would get wrong, often silently."""

import collections
import itertools
import math
import operator
from collections.abc import Hashable, Iterator, Sequence, Set
from typing import Any

import torch
from torch.fx import Graph, Node

from router.importers.torch.arrays import extent, overlap, overlaps_itself
from router.importers.torch.autograd import written_arguments
from router.importers.torch.compiling.sizes import numbers_in
from router.importers.torch.symbols import hint

_EXPANDS = ("expand", "expand_as", "broadcast_to")
_OVERLAPPING = (*_EXPANDS, "unfold", "as_strided", "broadcast_tensors", "meshgrid")


def write_by_address(graph: Graph) -> Node | None:
    """A node of Dynamo's graph that writes through a view with overlaps or gaps, or to what ``as_strided`` views.

    An ``expand`` that is written through, and repeats nothing, becomes a plain view. See ``rewrite_written_expands``.
    """
    strided = [node for node in graph.nodes if _name_of(node) == "as_strided" and not _is_owner(node.args[0])]
    addressed = {memory for node in strided for memory in _memories(node)}
    for write, view in ((write, view) for write, target in _writes(graph) for view in _views(target)):
        if _memories(view) & addressed:
            return write
        if view.op != "placeholder" and _name_of(view) not in _OVERLAPPING:
            continue
        if isinstance(value := _example(view), list | tuple):
            value = max(value, key=lambda one: one.stride().count(0))
        if overlaps_itself(value):
            return write
        if _name_of(view) == "unfold" and _elements(value) != _elements(_example(view.args[0])):
            return write
        if view.op != "placeholder" and _name_of(view) in _EXPANDS:
            view.op, view.target, view.args = "call_function", _with_leading_ones, (view.args[0], value.ndim)
            view.kwargs = {}
    return None


def writes_to_shared_input(graph: Graph) -> bool:
    """Whether Dynamo's graph writes to memory that several of its inputs are in."""
    counts = collections.Counter(memory for node in graph.find_nodes(op="placeholder") for memory in _memories(node))
    return any(counts[memory] > 1 for _, target in _writes(graph) for memory in _memories(target))


def results_in(graph: Graph, places: Set[int]) -> dict[int, int | None]:
    """Each result in the memory of the inputs at ``places``: the place of the one that it is, or None for a view."""
    inputs = {place: node for place, node in enumerate(graph.find_nodes(op="placeholder")) if place in places}
    memories = {memory for node in inputs.values() for memory in _memories(node)}
    own = {id(_example(node)): place for place, node in inputs.items()}
    results: Any = graph.output_node().args[0]
    return {place: own.get(id(_example(one))) for place, one in enumerate(results) if _memories(one) & memories}


def traced_example(placeholder: Node, real: Any) -> Any:
    """Dynamo's own example, if that has symbols and is unchanged.

    From a real tensor that has a view or is one, AOTAutograd can make new symbols, which Dynamo then fails to guard.
    """
    traced = _example(placeholder)
    if not _is_strided(real) or not any(isinstance(number, torch.SymInt) for number in numbers_in(traced)):
        return real
    before, after = ((*map(hint, numbers_in(one)), one.requires_grad, one.is_leaf) for one in (real, traced))
    return traced if before == after else real


def layout_of(arguments: Sequence[Any]) -> Hashable:
    """The numbers, and for each tensor the first one that shares its memory, its sizes and its place in its base."""
    firsts: dict[torch.UntypedStorage, int] = {}
    return tuple(
        (firsts.setdefault(one.untyped_storage(), place), numbers_in(one), numbers_in(_base_of(one)))
        if _is_strided(one)
        else numbers_in(one)
        for place, one in enumerate(arguments)
    )


def has_untraced_overlap(arguments: Sequence[Any], written: Set[int], merged: Set[int]) -> bool:
    """Whether a write reaches an argument that the trace takes to be apart. A merged one's whole base is written."""
    tensors = {
        place: _base_of(one) if place in merged else one for place, one in enumerate(arguments) if _is_strided(one)
    }
    return any(
        first in written and not {first, second} <= merged and overlap(tensors[first], tensors[second])
        for run in _intersecting(tensors)
        for first, second in itertools.permutations(run, 2)
    )


def _intersecting(tensors: dict[int, torch.Tensor]) -> list[list[int]]:
    """Their keys, in runs whose ranges of addresses intersect."""
    runs: list[list[int]] = []
    end = 0
    for start, place in sorted((tensor.data_ptr(), place) for place, tensor in tensors.items()):
        if start >= end:
            runs.append([])
        runs[-1].append(place)
        end = max(end, start + extent(tensors[place]) * tensors[place].element_size())
    return runs


def _writes(graph: Graph) -> Iterator[tuple[Node, Node]]:
    """Each node that writes, with each node that it writes to."""
    for write in graph.nodes:
        name = _name_of(write) if write.op in ("call_function", "call_method") else ""
        name = f"__{name}__" if getattr(operator, name, None) is write.target else name
        targets: list[Node] = []
        torch.fx.map_arg(list(written_arguments(name, write.args, write.kwargs)), targets.append)
        yield from ((write, target) for target in targets)


def _views(node: Node | None) -> Iterator[Any]:
    """The node, and those before it in the same memory."""
    while node and (memories := _memories(node)):
        yield node
        node = next((one for one in node.all_input_nodes if _memories(one) & memories), None)


def _is_owner(node: Any) -> bool:
    return node.op != "placeholder" and len(list(_views(node))) == 1


def _with_leading_ones(x: torch.Tensor, rank: int) -> torch.Tensor:
    return x.view(*(1,) * (rank - x.ndim), *x.shape) if rank else x.view(())


def _memories(node: Node) -> set[torch.UntypedStorage]:
    values = value if isinstance(value := _example(node), list | tuple) else [value]
    tensors = [torch.func.debug_unwrap(one) for one in values if isinstance(one, torch.Tensor)]  # As inside vmap.
    return {one.untyped_storage() for one in tensors if one.layout is torch.strided}


def _example(node: Any) -> Any:
    return node.meta.get("example_value")


def _name_of(node: Node) -> str:
    return str(getattr(node.target, "__name__", node.target)).partition(".")[0]


def _is_strided(value: Any) -> bool:
    return type(value) in (torch.Tensor, torch.nn.Parameter) and value.layout is torch.strided


def _base_of(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor._base is None else tensor._base


def _elements(tensor: torch.Tensor) -> int:
    return math.prod(map(hint, tensor.shape))
