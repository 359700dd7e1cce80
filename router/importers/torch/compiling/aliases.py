"""Finds the writes that AOTAutograd would get wrong, silently. Their subgraph has to run in PyTorch."""

import collections
import operator
from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import Any

import torch
from torch.fx import Graph, Node

from router.importers.torch.arrays import extent, overlaps_itself
from router.importers.torch.autograd import written_arguments
from router.importers.torch.compiling.layouts import hint

_EXPANDS = ("expand", "expand_as", "broadcast_to")
_OVERLAPPING = (*_EXPANDS, "unfold", "as_strided", "broadcast_tensors", "meshgrid")


def write_by_address(graph: Graph) -> Node | None:
    """A node of Dynamo's graph that writes through a view that overlaps itself, has gaps, or is an ``as_strided``.

    An ``expand`` that is written through, and repeats nothing, becomes a plain view. See ``rewrite_written_expands``.
    """
    for write in graph.nodes:
        name = _name_of(write) if write.op in ("call_function", "call_method") else ""
        name = f"__{name}__" if getattr(operator, name, None) is write.target else name
        for view in (view for target in written_arguments(name, write.args, write.kwargs) for view in _views(target)):
            if view.op != "placeholder" and _name_of(view) not in _OVERLAPPING:
                continue
            if isinstance(value := _example(view), list | tuple):
                value = max(value, key=lambda one: one.stride().count(0))
            if overlaps_itself(stand_in := _stand_in(value)):
                return write
            if _name_of(view) == "as_strided" and not _is_owner(view.args[0]):  # It may reach beyond its source.
                return write
            if _name_of(view) == "unfold" and stand_in.numel() != _stand_in(_example(view.args[0])).numel():
                return write
            if view.op != "placeholder" and _name_of(view) in _EXPANDS:
                view.op, view.target, view.args = "call_function", _with_leading_ones, (view.args[0], value.ndim)
                view.kwargs = {}
    return None


def shared_inputs(graph: Graph) -> set[torch.UntypedStorage]:
    """The memories that several of the graph's inputs are in."""
    counts = collections.Counter(one for node in graph.find_nodes(op="placeholder") for one in _memories(node))
    return {memory for memory, count in counts.items() if count > 1}


def gives_views_of(graph: Graph, memories: set[torch.UntypedStorage]) -> bool:
    """Whether a result is in one of those, other than an input itself."""
    inputs = {id(_example(node)) for node in graph.find_nodes(op="placeholder")}
    return any(id(_example(one)) not in inputs and _memories(one) & memories for one in graph.output_node().all_input_nodes)


def _is_owner(node: Any) -> bool:
    return [one.op for one in _views(node)] in (["call_function"], ["call_method"])


def _with_leading_ones(x: torch.Tensor, rank: int) -> torch.Tensor:
    return x.view(*(1,) * (rank - x.ndim), *x.shape) if rank else x.view(())


def _views(node: Any) -> Iterator[Any]:
    """The node, and those before it in the same memory."""
    if isinstance(node, list | tuple):
        yield from (view for one in node for view in _views(one))
    elif isinstance(node, Node) and (memories := _memories(node)):
        yield node
        yield from _views(next((one for one in node.all_input_nodes if _memories(one) & memories), None))


def _memories(node: Node) -> set[torch.UntypedStorage]:
    values = value if isinstance(value := _example(node), list | tuple) else [value]
    return {one.untyped_storage() for one in values if isinstance(one, torch.Tensor) and one.layout is torch.strided}


def _example(node: Any) -> Any:
    return node.meta.get("example_value")


def _name_of(node: Node) -> str:
    return str(getattr(node.target, "__name__", node.target)).partition(".")[0]


def _stand_in(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty_strided([*map(hint, tensor.shape)], [*map(hint, tensor.stride())], device="meta")


def sharing(arguments: Sequence[Any], written: Collection[int], *, is_merged: bool) -> Hashable:
    """How the ``written`` arguments share memory with others. A trace is right only where this is as it was then.

    Args:
        is_merged: The trace takes their base in place of them, so it matters where they lie even if they are apart.
    """
    if not written:
        return None
    storages = {
        place: one.untyped_storage()
        for place, one in enumerate(arguments)
        if type(one) in (torch.Tensor, torch.nn.Parameter) and one.layout is torch.strided
    }
    found = []
    for group in _intersecting([(one.data_ptr(), one.nbytes(), place) for place, one in storages.items()], written):
        tensors = {place: arguments[place] for place in sorted(group)}
        spans = [(one.data_ptr(), extent(one) * one.element_size(), place) for place, one in tensors.items()]
        if is_merged or any(_intersecting(spans, written)):
            is_visible = len({storages[place] for place in group}) == 1  # PyTorch knows aliases by their storage.
            found.append((is_visible or object(), *((place, *_position(one)) for place, one in tensors.items())))
    return frozenset(found)


def _intersecting(spans: list[tuple[int, int, int]], written: Collection[int]) -> Iterator[list[int]]:
    """Given starts, lengths and places, the places of each run of intersecting spans that has a written one."""
    groups: list[list[int]] = []
    end = 0
    for start, length, place in sorted(spans):
        if length and start < end:
            groups[-1].append(place)
        elif length:
            groups.append([place])
        end = max(end, start + length)
    return (group for group in groups if len(group) > 1 and any(place in written for place in group))


def _position(tensor: torch.Tensor) -> tuple[Hashable, ...]:
    base = tensor if tensor._base is None else tensor._base
    return tensor.storage_offset(), base.shape, base.stride(), base.storage_offset()
