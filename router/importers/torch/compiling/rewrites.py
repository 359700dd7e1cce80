"""Changes to AOTAutograd's graphs that leave less to cross between PyTorch and the runner."""

import functools
import operator
from collections.abc import Callable, Set
from typing import Any, TypeAlias

import torch
from torch.fx import Graph, Node
from torch.utils.checkpoint import CheckpointPolicy

from router.importers.torch import patterns
from router.importers.torch.compiling.nodes import is_random, is_write, value_of, views_to
from router.importers.torch.table import has_rule

aten = torch.ops.aten

_READ_ONLY_A_SHAPE: set[Any] = {aten.rand_like, aten.randn_like, aten.randint_like, aten.uniform, aten.random}
_READ_ONLY_A_SHAPE |= {aten.exponential, aten.cauchy, aten.geometric, aten.log_normal, aten.bernoulli.p}
_READ_ONLY_A_SHAPE |= {aten.normal_functional}
_IN_PLACE = {aten.index_put.default: aten.index_put_.default, aten.scatter.src: aten.scatter_.src}
_VIEWS = {aten.slice_scatter.default: aten.slice.Tensor, aten.select_scatter.default: aten.select.int}
_SAVED_BY_ATTENTION = {"out", "logsumexp", "cum_seq_q", "cum_seq_k", "philox_seed", "philox_offset", "rng_state"}

_Write: TypeAlias = tuple[list[tuple[Any, ...]], Any, Node]
"""The views that lead to the part that is written, the op that writes there or None for a copy, and the new value."""


def save_less_for_attention(joint: Graph) -> None:
    """Our backward op computes the scores again, and our forward op does not give what PyTorch's kernel saves."""
    for node in joint.nodes:
        if str(node.target).startswith("aten._scaled_dot_product") and "backward" in str(node.target):
            named = dict(zip([one.name for one in node.target._schema.arguments], node.args, strict=False))
            if has_rule(node.target) and not named.get("dropout_p"):
                node.args = tuple(None if name in _SAVED_BY_ATTENTION else value for name, value in named.items())


def save_draws(joint: Graph) -> None:
    """A checkpoint would draw its random numbers again, for which PyTorch would have to read the runner's values."""
    for node in filter(is_random, joint.nodes):
        for part in (node, *(user for user in node.users if user.target is operator.getitem)):
            if "recompute" in part.meta:
                part.meta["recompute"] = CheckpointPolicy.MUST_SAVE


def rewrite(graph: Graph, saved: Set[int]) -> dict[Node, Node]:
    """Readies the graph of one pass, and gives the new value of each input that it writes to.

    ``saved`` are the positions of the results that only the backward pass reads.
    """
    patterns.restore_gelus(graph)
    patterns.restore_linears(graph)
    patterns.restore_masks(graph)
    _use_aten_casts(graph)
    _draw_ahead(graph)
    updated = _write_only_changes(graph, saved)
    new_values = set(updated.values())  # The runner keeps them, for the next graph that reads those inputs.
    graph.eliminate_dead_code(lambda node: node in new_values or _has_effects(node))
    return updated


def _has_effects(node: Node) -> bool:
    return node.is_impure() and node.target is not aten._assert_tensor_metadata.default


def _use_aten_casts(graph: Graph) -> None:
    """For a float that changes between calls, PyTorch adds a primitive cast after it has applied the decompositions."""
    for node in graph.find_nodes(op="call_function", target=torch.ops.prims.convert_element_type.default):
        node.target, node.args, node.kwargs = aten._to_copy.default, node.args[:1], {"dtype": node.args[1]}


def _draw_ahead(graph: Graph) -> None:
    """Frees random ops from arguments whose values they do not read. PyTorch can then run them before the replay."""
    for node in graph.nodes:
        is_dropout = node.target is aten.native_dropout.default
        if is_dropout or {node.target, getattr(node.target, "overloadpacket", None)} & _READ_ONLY_A_SHAPE:
            x, like = node.args[0], value_of(node.args[0])
            with graph.inserting_before(node):
                blank = graph.call_function(torch.empty_strided, (), {"dtype": like.dtype, "device": like.device})
            blank.args = tuple(like.shape), like.stride()  # A call gives symbolic ones their numbers.
            node.update_arg(0, blank)
            if is_dropout:
                _apply_mask(graph, node, x)


def _apply_mask(graph: Graph, dropout: Any, x: Node) -> None:
    """Given its mask, dropout is its own backward op."""
    _, rate, training = dropout.args
    scale = 1.0 if training is False else 1 / (1 - rate) if rate < 1 else 0.0
    results = {user: user.args[1] for user in dropout.users}
    with graph.inserting_after(dropout):
        mask = graph.call_function(operator.getitem, (dropout, 1))
    mask.meta["val"] = value_of(dropout)[1]
    for result, position in results.items():
        if position:
            result.replace_all_uses_with(mask)
        else:
            result.target, result.args = aten.native_dropout_backward.default, (x, mask, scale)
            result.meta = dropout.meta | result.meta


def _write_only_changes(graph: Graph, saved: Set[int]) -> dict[Node, Node]:
    """Moves the writes to inputs to the end, and narrows each to the part that changes, such as a cache's new row."""
    output, updated = graph.output_node(), {}
    writes = list(filter(is_write, graph.nodes))
    written = {node.args[0] for node in writes}
    with graph.inserting_before(output):
        for node in writes:
            target, new, *_ = node.args
            if node.target is not aten.copy_.default:
                output.prepend(node)
                continue
            updated[target] = new
            parts = _writes(new, functools.partial(operator.is_, target), [])
            # PyTorch would read an operand that is in an input's memory only after the writes before it.
            if any(views_to(operand)[0] in written for _, op, _ in parts if op for operand in _operands(op)):
                parts = [([], None, new)]
            for views, op, value in parts:
                part = target
                for view, *arguments in views:
                    part = graph.call_function(view, (part, *arguments))
                if op:
                    graph.call_function(_IN_PLACE[op.target], (part, *op.args[1:]), op.kwargs)
                else:
                    graph.call_function(aten.copy_.default, (part, value))
            node.replace_all_uses_with(new)
            graph.erase_node(node)
        inputs = {new: target for target, new in updated.items()}
        results = enumerate(output.args[0])  # type: ignore[arg-type]
        output.args = ([one if place in saved else _on_input(graph, one, inputs) for place, one in results],)
    return updated


def _writes(new: Any, is_old: Callable[[Any], bool], views: list[tuple[Any, ...]]) -> list[_Write]:
    """The writes that turn a part of an input into ``new``. ``is_old`` tells the nodes that hold the part as it is."""
    if is_old(new):
        return []
    whole: list[_Write] = [(views, None, new)]
    if new.target not in _VIEWS and (new.target not in _IN_PLACE or _accumulates(new)):
        return whole
    base, *rest = new.args
    earlier = _writes(base, is_old, views)
    if any(write[:2] == (views, None) for write in earlier):
        return whole
    if new.target in _IN_PLACE:
        return [*earlier, (views, new, new)]
    view = _VIEWS[new.target], *rest[1:]
    return earlier + _writes(
        rest[0], lambda node: (node.target, *node.args) == (view[0], base, *view[1:]), [*views, view]
    )


def _operands(node: Node) -> list[Node]:
    found: list[Node] = []
    torch.fx.map_arg(node.args[1:], found.append)
    return found


def _accumulates(node: Node) -> bool:
    """PyTorch's sums may round otherwise than the runner's, and then the two copies would differ."""
    return node.args[3:] == (True,) and node.target is aten.index_put.default


def _on_input(graph: Graph, result: Any, inputs: dict[Node, Node]) -> Any:
    """A result that is an input's new value, or a view of that, as the same of the input itself."""
    if not isinstance(result, Node) or inputs.keys().isdisjoint(views_to(result)):
        return result
    if result in inputs:
        return inputs[result]
    source = _on_input(graph, result.args[0], inputs)
    return graph.node_copy(result, lambda node: source if node is result.args[0] else node)
