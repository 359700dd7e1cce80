"""Records the nodes of a traced graph as our ops, inside a capture."""

import contextlib
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import attrs
import torch
from torch.fx.node import Node, map_aggregate

from ir import DType, InvalidOpError, Origin
from router import ops
from router.errors import CaptureError
from router.importers.rules import Refusal
from router.importers.torch import table
from router.importers.torch.overloads import name_of
from router.importers.torch.symbols import DATA_DEPENDENT, Symbols, size_of
from router.importers.torch.table import Call, Complex, Expected, arguments_of, dtype_of, has_rule, rule_for
from router.listing import abridged
from router.origins import attributed_to
from router.tensor import Tensor
from runners.torch.arrays import to_numpy

_PLACES_SHOWN = 3
_RANDOM = "its distribution is not imported; draw the numbers outside the model, and pass them as an input"
_TAKING_FLOATS = {"add", "sub", "mul", "div", "pow", "eq", "ne", "lt", "le", "gt", "ge", "clamp"}
_TAKING_FLOATS |= {"full", "full_like", "fill", "scalar_tensor"}  # Their rules take a 0-d tensor for a number.
_FLOAT_OPS: dict[str, Callable[..., Tensor]] = {"truediv": ops.div, "min": ops.minimum, "max": ops.maximum}
_FLOAT_OPS |= {name: getattr(ops, name) for name in ("add", "sub", "mul", "pow", "neg", "abs", "sqrt")}

Refused: TypeAlias = dict[tuple[str, str], list[Origin]]
"""Where an op was refused, by its name and the reason."""


@attrs.frozen(eq=False)
class Weight:
    """A named tensor, which becomes a constant and is never folded into another. Tied weights share one."""

    name: str
    tensor: torch.Tensor

    def constant(self) -> Tensor:
        return table.constant(to_numpy(self.tensor), self.name)


def report(refused: Refused) -> list[str]:
    """A line for each op and reason."""
    lines = []
    for (name, reason), origins in refused.items():
        places = abridged(dict.fromkeys(filter(None, map(str, origins))), _PLACES_SHOWN, counted=True)
        lines.append(f"{name}: {reason}" + (f" (at {places})" if places else ""))
    return lines


class _Failed:
    """The result of a refused op, if it is not a tensor of a known shape."""


class Lowering:
    """Keeps a value for each node that it has run: ours, or PyTorch's if that follows from no input and no weight."""

    def __init__(
        self, values: dict[Node, Any], symbols: Symbols, tensor_of: Callable[[Weight], Tensor] = Weight.constant
    ) -> None:
        self._values, self._symbols, self._tensor_of = values, symbols, tensor_of
        self._tensors: dict[int, Any] = {}  # For weights and folded values, by their identity.
        self._known: dict[int, torch.Tensor] = {}  # The folded values, by the identity of their tensors.
        self.refused: Refused = {}

    def run(self, node: Node, origin: Origin) -> None:
        with attributed_to(origin):
            try:
                self._values[node] = self._result(node)
            except (Refusal, InvalidOpError, CaptureError) as error:
                self.refuse(node, str(error), origin)
                self._values[node] = self._dummy(node.meta.get("val"))

    def refuse(self, node: Node, reason: str, origin: Origin) -> None:
        self.refused.setdefault((_name_of(node), reason), []).append(origin)

    def outputs(self, nodes: Sequence[Any]) -> list[Any]:
        try:
            found = [self._tensor(self._values[node]) if isinstance(node, Node) else node for node in nodes]
            if any(isinstance(one, Complex) for one in found):
                raise Refusal("it is complex; return torch.view_as_real of it")
        except Refusal as error:
            self.refused["a result", str(error)] = []
            return []
        return found

    def _result(self, node: Any) -> Any:
        expected, target = node.meta.get("val"), node.target
        inputs: list[Any] = [self._values.get(source) for source in node.all_input_nodes]
        if self._any_failed(inputs):
            return _Failed
        if target is operator.getitem:
            parts, index = inputs[0], node.args[1]
            if index >= len(parts) or parts[index] is None:
                raise Refusal(f"its result {index} is not imported")
            return parts[index]
        if isinstance(target, torch._ops.HigherOrderOperator):
            raise Refusal("unknown op" if _wrapped_op(node) else "a graph has no control flow")
        if isinstance(expected, torch.SymInt):
            return size_of(expected, self._symbols)
        if isinstance(expected, torch.SymBool):
            raise Refusal("a comparison of sizes, or of data, is used as a Python value; compare tensors instead")
        call = Call(target, None, node, self._known)
        is_random = torch.Tag.nondeterministic_seeded in getattr(target, "tags", ())
        if is_random and not rule_for(target):
            raise Refusal(_RANDOM)
        if not is_random and all(map(is_known, inputs)):
            args, kwargs = torch.fx.map_arg((node.args, node.kwargs), self._values.__getitem__)
            try:
                folded = target(*args, **kwargs)
            except (RuntimeError, LookupError, ArithmeticError) as error:
                raise Refusal(f"it fails in PyTorch too: {str(error).splitlines()[0]}") from None
            return folded.zero_() if str(target).startswith("aten.empty") else folded
        if isinstance(expected, torch.SymFloat) and not isinstance(target, torch._ops.OpOverload):
            return _float_arithmetic(target, *map(self._argument, node.args))
        call = attrs.evolve(call, expected=self._expected(expected))
        if not has_rule(target):
            raise Refusal("unknown op")
        floats = [one for one in node.all_input_nodes if isinstance(one.meta.get("val"), torch.SymFloat)]
        if name_of(target) not in _TAKING_FLOATS and any(isinstance(self._values[one], Tensor) for one in floats):
            raise Refusal("it takes a float that is computed from a named size, which only arithmetic can")
        return call.apply(*(map_aggregate(one, self._argument) for one in arguments_of(target, node.args, node.kwargs)))

    def _any_failed(self, values: Sequence[Any]) -> bool:
        return any(value is _Failed for value in values)

    def _expected(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return tuple(None if one is None else self._expected(one) for one in value)
        if not isinstance(value, torch.Tensor):
            raise Refusal(DATA_DEPENDENT)
        return Expected(tuple(size_of(size, self._symbols) for size in value.shape), value.dtype)

    def _dummy(self, value: Any) -> Any:
        """A dummy result for a refused op, so that the ops after it are checked too."""
        if isinstance(value, list | tuple):
            return tuple(map(self._dummy, value))
        with contextlib.suppress(Refusal, InvalidOpError):
            return table.full(self._expected(value).shape, 0, dtype_of(value.dtype))
        return _Failed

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


def is_known(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(is_known, value))
    return isinstance(value, torch.Tensor | int | float)


def _float_arithmetic(function: Any, *operands: Any) -> Tensor:
    """Python's arithmetic on floats that come from named sizes, as ops on 0-d tensors."""
    name = function.__name__.removeprefix("_").removeprefix("sym_")
    tensors = [one if isinstance(one, Tensor) else table.full((), one, DType.F64) for one in operands]
    if name == "float":
        return tensors[0]
    if name not in _FLOAT_OPS:
        raise Refusal("it is not imported for a float that is computed from a named size")
    return _FLOAT_OPS[name](*tensors)
