"""Records ATen calls on meta tensors as our ops: by their rules, or else through PyTorch's decompositions."""

from collections.abc import Sequence
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode

from ir.families import import_families
from router.importers.rules import Refusal
from router.importers.torch.decompositions import DECOMPOSITIONS
from router.importers.torch.overloads import bound, functional_of, written_by
from router.importers.torch.table import Call, arguments_of, conformed, folded, has_rule

import_families("router.importers.torch", "optimizers")

_META = torch.device("meta")


class Interpreter(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Keeps one of our values for each meta tensor, inside a capture. As a mode, it sees a decomposition's calls."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._values: dict[int, tuple[torch.Tensor, Any]] = {}  # The tensor is held, so that its id stays its own.
        self._decomposing: list[Any] = []

    def bind(self, tensor: torch.Tensor, value: Any) -> None:
        self._values[id(tensor)] = tensor, value

    def value_of(self, tensor: Any) -> Any:
        """Our value for a meta tensor, or None if no rule gave one."""
        return self._values.get(id(tensor), (None, None))[1]

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op is torch.ops.aten.lift_fresh.default and not args[0].is_meta:  # From ``torch.tensor``.
            self.bind(tensor := args[0].to(_META), folded(args[0]))
            return tensor
        return self.call(op, arguments_of(op, args, kwargs or {}))

    def call(self, op: Any, arguments: Sequence[Any], expected: Any = None) -> Any:
        """The op's results, as meta tensors. Working them out is slow, so pass any known ones as ``expected``."""
        if functional := functional_of(op):
            return self._write(op, functional, arguments, expected)
        if not has_rule(op):
            return self._decompose(op, arguments)
        if expected is None:
            args, kwargs = bound(op, arguments)
            expected = op(*args, **kwargs | ({"device": _META} if "device" in kwargs else {}))
        values = Call(op, expected).apply(*map(self._operand, arguments))
        for tensor, value in zip(listed(expected), listed(values), strict=False):
            if tensor is not None:
                self.bind(tensor, value)
        return expected

    def _operand(self, argument: Any) -> Any:
        if isinstance(argument, list | tuple):
            return list(map(self._operand, argument))
        if not isinstance(argument, torch.Tensor):
            return argument
        if (value := self.value_of(argument) if argument.is_meta else folded(argument)) is None:
            raise Refusal("its decomposition writes through a view, or needs a result that is not imported")
        return value

    def _write(self, op: Any, functional: Any, arguments: Sequence[Any], expected: Any) -> Any:
        """An in-place or ``out=`` call. PyTorch computes in the operands' dtype, and then casts to the target's."""
        targets = [tensor for place in written_by(op) for tensor in listed(arguments[place])]
        inputs = [value for value, one in zip(arguments, op._schema.arguments, strict=True) if not one.is_out]
        dtypes = {one.dtype for one in arguments if isinstance(one, torch.Tensor)}
        known = [torch.empty_like(one) for one in targets] if expected is not None and len(dtypes) == 1 else None
        results = self.call(functional, arguments_of(functional, inputs, {}), known)
        for target, result in zip(targets, listed(results), strict=True):
            value = self.value_of(result)
            if torch.Tag.inplace_view in op.tags:
                op(*arguments)
            else:
                self._forget_views_of(target)
            if target.shape != result.shape:
                target.resize_(result.shape)
            self.bind(target, conformed(value, target))
        return targets[0] if len(targets) == 1 else tuple(targets)

    def _forget_views_of(self, target: torch.Tensor) -> None:
        for tensor, _ in self._values.values():
            if tensor.untyped_storage() is target.untyped_storage():
                self.bind(tensor, None)

    def _decompose(self, op: Any, arguments: Sequence[Any]) -> Any:
        is_nested = op in self._decomposing
        if is_nested and op.namespace == "prims":  # It is implemented by the ATen op that decomposes into it.
            raise Refusal("unknown op")
        args, kwargs = bound(op, arguments)
        self._decomposing.append(op)
        with self:
            result = (op.decompose if is_nested else DECOMPOSITIONS.get(op, op.decompose))(*args, **kwargs)
            if result is NotImplemented:
                decomposition = decomposition_table.get(op) or getattr(op, "impl_aten", None)
                if not decomposition or torch.Tag.nondeterministic_seeded in op.tags:
                    raise Refusal("unknown op" if len(self._decomposing) == 1 else f"it needs {op}, an unknown op")
                result = decomposition(*args, **kwargs)
        self._decomposing.pop()
        return result


def listed(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]
