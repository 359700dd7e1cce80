"""Records an exported program's ops as ours, inside a capture."""

import contextlib
import operator
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import torch
from torch.export import ExportedProgram
from torch.fx.node import Node, map_aggregate

from ir import InvalidOpError, Origin, UnsupportedOpError
from router.importers.rules import Refusal
from router.importers.torch import table
from router.importers.torch.patterns import restore_gelus
from router.importers.torch.table import Call, Complex, arguments_of, dtype_of, has_rule, rule_for
from router.origins import attributed_to
from router.tensor import Tensor

_PLACES_SHOWN = 3
_RANDOM = "it draws random numbers; draw them outside the model, and pass them as an input"
_DATA_DEPENDENT = "its result's size, or a Python number, depends on the data"


@attrs.frozen(eq=False)
class Weight:
    """A named tensor, which becomes a constant and is never folded into another. Tied weights share one."""

    name: str
    tensor: torch.Tensor


def lower(
    program: ExportedProgram,
    values: Sequence[Any],
    tensor_of: Callable[[Weight], Tensor],
    origin_of: Callable[[Node], Origin],
) -> list[Any]:
    """The program's outputs, given a ``Tensor``, a ``Weight`` or a foldable ``torch.Tensor`` for each placeholder.

    ``tensor_of`` gives the tensor for a weight.
    """
    lowering = _Lowering(dict(zip(program.graph.find_nodes(op="placeholder"), values, strict=True)), tensor_of)
    restore_gelus(program.graph)
    *nodes, output = program.graph.nodes
    for node in nodes:
        if node.op == "call_function" and node.users:  # A node with no users is an assertion.
            lowering.run(node, origin_of(node))
    outputs = lowering.outputs(output.args[0])
    if lines := lowering.report():
        raise UnsupportedOpError("\n  ".join(["this model cannot be imported:", *lines]))
    return outputs


class _Failed:
    """The result of a refused op, if it is not a tensor of a known shape."""


class _Lowering:
    def __init__(self, values: dict[Node, Any], tensor_of: Callable[[Weight], Tensor]) -> None:
        self._values, self._tensor_of = values, tensor_of
        self._tensors: dict[int, Any] = {}  # For weights and folded values, by their identity.
        self._known: dict[int, torch.Tensor] = {}  # The folded values, by the identity of their tensors.
        self._refused: dict[tuple[str, str], list[Origin]] = {}

    def run(self, node: Node, origin: Origin) -> None:
        with attributed_to(origin):
            try:
                self._values[node] = self._result(node)
            except (Refusal, InvalidOpError) as error:
                self._refused.setdefault((_name_of(node), str(error)), []).append(origin)
                self._values[node] = _dummy(node.meta.get("val"))

    def outputs(self, nodes: Sequence[Any]) -> list[Any]:
        try:
            found = [self._tensor(self._values[node]) if isinstance(node, Node) else node for node in nodes]
            if any(isinstance(one, Complex) for one in found):
                raise Refusal("it is complex; return torch.view_as_real of it")
        except Refusal as error:
            self._refused["a result", str(error)] = []
            return []
        return found

    def report(self) -> list[str]:
        lines = []
        for (name, reason), origins in self._refused.items():
            places = list(dict.fromkeys(filter(None, map(str, origins))))
            more = f" and {len(places) - _PLACES_SHOWN} more" if len(places) > _PLACES_SHOWN else ""
            lines.append(f"{name}: {reason}" + (f" (at {', '.join(places[:_PLACES_SHOWN])}{more})" if places else ""))
        return lines

    def _result(self, node: Any) -> Any:
        expected, target = node.meta.get("val"), node.target
        inputs: list[Any] = [self._values.get(source) for source in node.all_input_nodes]
        if any(value is _Failed for value in inputs):
            return _Failed
        if target is operator.getitem:
            parts, index = inputs[0], node.args[1]
            if index >= len(parts) or parts[index] is None:
                raise Refusal(f"its result {index} is not imported")
            return parts[index]
        if isinstance(target, torch._ops.HigherOrderOperator):
            raise Refusal("unknown op" if _wrapped_op(node) else "a graph has no control flow")
        call = Call(target, expected, node, self._known)
        is_random = torch.Tag.nondeterministic_seeded in getattr(target, "tags", ())
        if is_random and not rule_for(target):
            raise Refusal(table.RANDOM_IN_TRAINING if call.is_part_of("dropout") else _RANDOM)
        if not is_random and all(map(_is_known, inputs)):
            args, kwargs = torch.fx.map_arg((node.args, node.kwargs), self._values.__getitem__)
            try:
                folded = target(*args, **kwargs)
            except (RuntimeError, LookupError, ArithmeticError) as error:
                raise Refusal(f"it fails in PyTorch too: {str(error).splitlines()[0]}") from None
            return folded.zero_() if str(target).startswith("aten.empty") else folded
        if not _is_static(expected):
            raise Refusal(_DATA_DEPENDENT)

        if not has_rule(target):
            raise Refusal("unknown op")
        return call.apply(*(map_aggregate(one, self._argument) for one in arguments_of(target, node.args, node.kwargs)))

    def _argument(self, argument: Any) -> Any:
        return self._tensor(self._values[argument]) if isinstance(argument, Node) else argument

    def _tensor(self, value: Any) -> Any:
        if not isinstance(value, Weight | torch.Tensor):
            return value
        if id(value) not in self._tensors:
            self._tensors[id(value)] = self._weight(value) if isinstance(value, Weight) else table.folded(value)
            if isinstance(value, torch.Tensor):
                self._known[id(self._tensors[id(value)])] = value
        return self._tensors[id(value)]

    def _weight(self, weight: Weight) -> Tensor:
        dtype_of(weight.tensor.dtype)
        if weight.tensor.is_meta:
            raise Refusal("a weight is on the meta device, and has no values")
        return self._tensor_of(weight)


def _name_of(node: Any) -> str:
    return _name_of(node.args[0]) if node.target is operator.getitem else str(_wrapped_op(node) or node.target)


def _wrapped_op(node: Node) -> Any:
    """The op inside the wrapper that export puts around one with side effects, or None."""
    return next((argument for argument in node.args if isinstance(argument, torch._ops.OpOverload)), None)


def _is_known(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_known, value))
    return isinstance(value, torch.Tensor | int | float)


def _is_static(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(one is None or _is_static(one) for one in value)
    return isinstance(value, torch.Tensor) and all(type(size) is int for size in value.shape)


def _dummy(expected: Any) -> Any:
    """A dummy result for a refused op, so that the ops after it are checked too."""
    if isinstance(expected, list | tuple):
        return tuple(map(_dummy, expected))
    with contextlib.suppress(Refusal, InvalidOpError):
        if _is_static(expected):
            return table.full(expected.shape, 0, dtype_of(expected.dtype))
    return _Failed
