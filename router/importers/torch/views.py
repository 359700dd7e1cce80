"""Writes through views that export would get wrong."""

from typing import Any

import torch
from torch.fx import Node

from router.errors import CaptureError
from router.importers.torch.origins import origin_of

aten = torch.ops.aten

_EXPANDS = (aten.expand.default, aten.expand_as.default, aten.broadcast_to.default)


def rewrite_written_expands(graph: torch.fx.Graph) -> None:
    """Where a graph writes through an ``expand``, makes that a plain view if it repeats nothing, or refuses.

    Export turns such a write into ``old + (new - old)``, which loses small and infinite values.
    """
    for write in filter(_is_write, graph.nodes):
        view = write.args[0]
        while isinstance(view, Node) and _aliasing(view) and _shares_memory(view, view.args[0]):
            source: Any = view.args[0]
            if view.target in _EXPANDS:
                if view.meta["val"].numel() > source.meta["val"].numel():
                    raise CaptureError(
                        f"the model writes through an expand, whose elements overlap (at {origin_of(write).place}); "
                        "write to the tensor that was expanded, or to a clone"
                    )
                view.target, view.args, view.kwargs = aten.view.default, (source, list(view.meta["val"].shape)), {}
            view = source


def written_copies(graph: torch.fx.Graph) -> list[Node]:
    """Ops such as ``reshape`` that made a copy, where it or its source is written to later.

    If an axis has size 1 they may give a view instead, and the write would then reach both.
    """
    found, written = [], set()
    for node in reversed(graph.nodes):
        if _is_write(node):
            written |= _memories(node.args[0])
        elif _aliasing(node) and len(memories := _memories(node, node.args[0])) == 2 and memories & written:
            found += [node] * (node.meta["val"].dtype == node.args[0].meta["val"].dtype)
    return found


def _is_write(node: Any) -> bool:
    return bool(_aliasing(node) and _aliasing(node).is_write and torch.Tag.inplace_view not in node.target.tags)


def _memories(*nodes: Any) -> set[torch.UntypedStorage]:
    values = [node.meta.get("val") for node in nodes if isinstance(node, Node)]
    return {one.untyped_storage() for one in values if isinstance(one, torch.Tensor)}


def _aliasing(node: Any) -> Any:
    """What the op's schema says of a first argument that it writes to, or may give a view of; or None."""
    is_op = isinstance(node.target, torch._ops.OpOverload) and node.args
    return node.target._schema.arguments[0].alias_info if is_op else None


def _shares_memory(view: Node, source: Any) -> bool:
    """Ops such as ``reshape`` may have made a copy."""
    values = [node.meta.get("val") for node in (view, source) if isinstance(node, Node)]
    storages = [one.untyped_storage() for one in values if isinstance(one, torch.Tensor)]
    return len(storages) == 2 and storages[0] is storages[1]
