"""Writes through ``expand``, which export turns into ``old + (new - old)``: that loses small and infinite values."""

from typing import Any

import torch
from torch.fx import Node

from router.errors import CaptureError
from router.importers.torch.origins import origin_of

aten = torch.ops.aten

_EXPANDS = (aten.expand.default, aten.expand_as.default, aten.broadcast_to.default)


def rewrite_written_expands(graph: torch.fx.Graph) -> None:
    """Where a graph writes through an ``expand``, makes that a plain view if it repeats nothing, or refuses."""
    for write in graph.nodes:
        is_write = _aliasing(write) and _aliasing(write).is_write and torch.Tag.inplace_view not in write.target.tags
        view = write.args[0] if is_write else None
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


def _aliasing(node: Any) -> Any:
    """What the op's schema says of a first argument that it writes to, or may give a view of; or None."""
    is_op = isinstance(node.target, torch._ops.OpOverload) and node.args
    return node.target._schema.arguments[0].alias_info if is_op else None


def _shares_memory(view: Node, source: Any) -> bool:
    """Ops such as ``reshape`` may have made a copy."""
    values = [node.meta.get("val") for node in (view, source) if isinstance(node, Node)]
    storages = [one.untyped_storage() for one in values if isinstance(one, torch.Tensor)]
    return len(storages) == 2 and storages[0] is storages[1]
