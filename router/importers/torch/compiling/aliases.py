"""Finds the writes that AOTAutograd would get wrong, silently. Their subgraph has to run in PyTorch."""

import collections
import itertools
import operator
from collections.abc import Hashable, Iterator, Sequence, Set
from typing import Any

import torch
from torch.fx import Graph, Node

from router.importers.torch.arrays import extent, overlap, overlaps_itself
from router.importers.torch.autograd import written_arguments
from router.importers.torch.compiling.layouts import hint
from router.importers.torch.compiling.sizes import numbers_in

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
        if overlaps_itself(stand_in := _stand_in(value)):
            return write
        if _name_of(view) == "unfold" and stand_in.numel() != _stand_in(_example(view.args[0])).numel():
            return write
        if view.op != "placeholder" and _name_of(view) in _EXPANDS:
            view.op, view.target, view.args = "call_function", _with_leading_ones, (view.args[0], value.ndim)
            view.kwargs = {}
    return None


def shared_inputs(graph: Graph) -> list[Node]:
    """The inputs of Dynamo's graph whose memory is written to, and holds another input too."""
    inputs = graph.find_nodes(op="placeholder")
    counts = collections.Counter(memory for node in inputs for memory in _memories(node))
    shared = {memory for _, target in _writes(graph) for memory in _memories(target) if counts[memory] > 1}
    return [node for node in inputs if _memories(node) & shared]


def fix_sizes(inputs: Sequence[Node]) -> None:
    """Has Dynamo guard on their sizes and those of their bases, which AOTAutograd can merge only as numbers."""
    for tensor in map(_example, inputs):
        for number in (*numbers_in(tensor), *numbers_in(_base_of(tensor))):
            int(number)


def gives_views_of(graph: Graph, inputs: Sequence[Node]) -> bool:
    """Whether a result is in their memory, other than one of them itself."""
    memories, own = {one for node in inputs for one in _memories(node)}, {id(_example(node)) for node in inputs}
    return any(id(_example(one)) not in own and _memories(one) & memories for one in graph.output_node().all_input_nodes)


def positions(arguments: Sequence[Any], merged: Set[int]) -> list[Hashable]:
    """Where the ``merged`` arguments lie in their bases. A trace has that as numbers, and Dynamo does not guard it."""
    tensors = [arguments[place] for place in sorted(merged)]
    storages = [one.untyped_storage() for one in tensors]
    return [
        (storages.index(storage), one.storage_offset(), numbers_in(_base_of(one)))
        for one, storage in zip(tensors, storages, strict=True)
    ]


def has_untraced_overlap(arguments: Sequence[Any], written: Set[int], merged: Set[int]) -> bool:
    """Whether a write reaches an argument that the trace takes to be apart. A merged one's whole base is written."""
    tensors = {
        place: _base_of(one) if place in merged else one
        for place, one in enumerate(arguments if written else ())
        if type(one) in (torch.Tensor, torch.nn.Parameter) and one.layout is torch.strided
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
    return {one.untyped_storage() for one in values if isinstance(one, torch.Tensor) and one.layout is torch.strided}


def _example(node: Any) -> Any:
    return node.meta.get("example_value")


def _name_of(node: Node) -> str:
    return str(getattr(node.target, "__name__", node.target)).partition(".")[0]


def _base_of(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor._base is None else tensor._base


def _stand_in(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty_strided([*map(hint, tensor.shape)], [*map(hint, tensor.stride())], device="meta")
