"""The decompositions that AOTAutograd applies: PyTorch's own, wherever they lead to ops that have rules."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, decomposition_table
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing
from torch.utils._python_dispatch import TorchDispatchMode

from ir.families import import_families
from router.importers.rules import Refusal
from router.importers.torch.compiling.layouts import Layout
from router.importers.torch.decompositions import DECOMPOSITIONS
from router.importers.torch.overloads import bound, element_op_of, name_of
from router.importers.torch.table import arguments_of, has_rule

import_families("router.importers.torch")


def _for_each(op: Any, *args: Any, **kwargs: Any) -> Any:
    """A ``_foreach`` op, as in an optimiser's step."""
    element, arguments = element_op_of(op), arguments_of(op, args, kwargs)
    if "norm" in name_of(op) and arguments.pop() is not None:  # Its dtype.
        return NotImplemented
    count = next(len(one) for one in arguments if isinstance(one, list))
    rows = ([one[place] if isinstance(one, list) else one for one in arguments] for place in range(count))
    return [element(*args, **kwargs) for args, kwargs in (bound(element, row) for row in rows)]


def _unbind(x: torch.Tensor, dim: int = 0) -> list[torch.Tensor]:
    """PyTorch's splits a symbolic size by divisions."""
    return [x.select(dim, place) for place in range(x.shape[dim])]


_PACKETS = [getattr(torch.ops.aten, name) for name in dir(torch) if name.startswith("_foreach_") and name[-1] != "_"]
_OWN: dict[Any, Callable[..., Any]] = {torch.ops.aten.unbind.int: _unbind, **DECOMPOSITIONS}
_OWN |= {
    op: functools.partial(_for_each, op)
    for op in (getattr(packet, overload) for packet in _PACKETS for overload in packet.overloads())
    if element_op_of(op) and not op._schema.is_mutable
}
_KNOWN: dict[Any, Callable[..., Any]] = {
    op: decomposition
    for op, decomposition in {**decomposition_table, **core_aten_decompositions(), **_OWN}.items()
    if getattr(op, "namespace", None) == "aten"
    and not has_rule(op)
    and torch.Tag.nondeterministic_seeded not in op.tags
}


def decompositions() -> dict[Any, Callable[..., Any]]:
    table: dict[Any, Any] = {op: functools.partial(_where_it_helps, op) for op in _KNOWN}
    if fma := getattr(torch.ops.prims, "fma", None):  # Dynamo defines it when it first writes an addcmul_ so.
        return table | {fma.default: lambda x, y, z: x * y + z}
    return table


def _where_it_helps(op: Any, /, *args: Any, **kwargs: Any) -> Any:
    """An op that has to run in PyTorch anyway stays whole, so that it is quick, and a warning has its name."""
    try:
        with disable_proxy_modes_tracing():
            copies = [list(one) if isinstance(one, list) else one for one in args]  # A decomposition may edit a list.
            with _Trial():  # type: ignore[no-untyped-call]
                _KNOWN[op](*copies, **kwargs)
            expected = op(*args, **kwargs)
    except Exception:  # A decomposition may raise anything.
        return NotImplemented
    result = _KNOWN[op](*args, **kwargs)
    return _laid_out_like(result, expected) if isinstance(result, torch.Tensor) and not op.is_view else result


def _laid_out_like(result: torch.Tensor, expected: torch.Tensor) -> torch.Tensor:
    """A later ``view`` may need the op's own strides."""
    order = Layout.of(expected).order
    if order == Layout.of(result).order:
        return result
    order = order or tuple(range(result.ndim))
    copy = result.permute(order).clone(memory_format=torch.contiguous_format)
    return copy.permute([order.index(axis) for axis in range(result.ndim)])


class _Trial(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Raises at an op that leads to no rule, or that writes in place, which no op may at this stage."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if has_rule(op) or op.namespace == "prim" or op is torch.ops.aten.lift_fresh.default:
            return op(*args, **kwargs or {})
        for decomposition in () if op._schema.is_mutable else (_KNOWN.get(op, op.decompose), op.decompose):
            with self:
                if (result := decomposition(*args, **kwargs or {})) is not NotImplemented:
                    return result
        raise Refusal("unknown op")
