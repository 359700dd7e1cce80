"""The tables of rules for ATen ops, and the functions that those rules share.

A rule gets the call and then every argument in the op's schema, by position. Its result is cast to the call's dtype.
The name ``add`` registers a rule for all overloads, and ``max.dim`` for one.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np
import torch

from ir import DType
from ir.tree import map_leaves
from router import shorthands
from router.importers.rules import Refusal, Rule, RuleTable
from router.tensor import Tensor, active_capture
from runners.torch.arrays import OUR_DTYPES

RULES = RuleTable()
COMPLEX_RULES = RuleTable()  # For calls with a complex argument.
rule, complex_rule = RULES.register, COMPLEX_RULES.register

RANDOM_IN_TRAINING = (
    "it is random in training mode; call module.eval() first, and give functions training=self.training"
)


@attrs.frozen
class Complex:
    re: Tensor
    im: Tensor


@attrs.frozen
class Call:
    """A node of the exported graph. ``shape`` and ``dtype`` are those of its first result."""

    node: Any
    _known: Mapping[int, torch.Tensor]

    @property
    def _first(self) -> Any:
        value = self.node.meta["val"]
        return value[0] if isinstance(value, list | tuple) else value

    @property
    def name(self) -> str:
        """The op and its overload, as in ``add.Tensor``."""
        return str(self.node.target.__name__)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._first.shape)

    @property
    def dtype(self) -> DType:
        return dtype_of(self._first.dtype.to_real())

    def value_of(self, argument: Tensor) -> torch.Tensor | None:
        """The argument's value, if that depends on no input and no weight."""
        return self._known.get(id(argument))

    def is_part_of(self, *names: str) -> bool:
        """Whether it comes from the decomposition of an op whose name contains one of ``names``."""
        return any(name in str(self.node.meta.get("torch_fn")) for name in names)

    def uses(self, result: int) -> bool:
        """Whether the result at that position is used."""
        return any(user.args[1] == result and user.users for user in self.node.users)


def rule_for(target: Any, table: RuleTable = RULES) -> Callable[..., Any] | None:
    if getattr(target, "namespace", None) not in ("aten", "opstream"):
        return None
    return table.get(target.__name__) or table.get(target.__name__.partition(".")[0])


def along_an_axis(function: Rule) -> Rule:
    """Wraps the rule of an op with a ``dim``, which treats a 0-d tensor as a vector of one element."""

    def lifted(call: Call, x: Tensor, *rest: Any) -> Any:
        if x.shape and all(one.shape for one in rest if isinstance(one, Tensor)):
            return function(call, x, *rest)
        vectors = [shorthands.reshape(one, one.shape or (1,)) if isinstance(one, Tensor) else one for one in (x, *rest)]
        return map_leaves(lambda out: shorthands.reshape(out, call.shape), function(call, *vectors))

    return lifted  # type: ignore[return-value]


def dtype_of(dtype: torch.dtype) -> DType:
    if dtype not in OUR_DTYPES:
        raise Refusal(f"there is no dtype for {dtype}")
    return OUR_DTYPES[dtype]


def full(shape: Sequence[int], value: Any, dtype: DType) -> Tensor:
    return _recorder().full(tuple(shape), cast(value, dtype), dtype)  # type: ignore[no-any-return]


def as_complex(value: Tensor | Complex) -> Complex:
    return value if isinstance(value, Complex) else Complex(value, full(value.shape, 0, value.dtype))


def constant(array: Any, name: str | None = None) -> Tensor:
    return _recorder().tensor(array, name=name)  # type: ignore[no-any-return]


def _recorder() -> Any:
    return active_capture.recorder


def cast(value: Any, dtype: DType) -> Any:
    """A tensor, a number or None, in ``dtype``. Like PyTorch, it refuses a number that an integer cannot hold."""
    if isinstance(value, Tensor):
        return shorthands.cast(value, dtype)
    if value is None:
        return None
    if dtype.is_integer:
        limits = np.iinfo(dtype.numpy)
        if not (limits.min or -limits.max) <= value <= limits.max:  # PyTorch takes -1 for the u8 255.
            raise Refusal(f"the number {value} does not fit {dtype}; convert the tensor to a wider dtype first")
        return wrapped(value, dtype)
    return float(value) if dtype.is_float else bool(value)


def wrapped(value: Any, dtype: DType) -> Any:
    """As ``cast``, for an operand of arithmetic or of a comparison. There, PyTorch lets an integer wrap around."""
    if dtype.is_integer and isinstance(value, int | float):
        return np.asarray(int(value)).astype(dtype.numpy).item()
    return cast(value, dtype)
