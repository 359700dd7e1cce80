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
from ir.dim import Dim, differ
from ir.tree import map_leaves
from router import shorthands
from router.capturing import require
from router.gradients.transform import vjp
from router.importers.randomness import Seeds
from router.importers.rules import Refusal, Rule, RuleTable
from router.tensor import Tensor, active_capture
from runners.torch.arrays import DTYPES, OUR_DTYPES, to_numpy

RULES = RuleTable()
COMPLEX_RULES = RuleTable()  # For calls with a complex argument.
MODEL_RULES = RuleTable()  # For from_torch alone, and before the others. Elsewhere PyTorch runs such calls.
rule, complex_rule, model_rule = RULES.register, COMPLEX_RULES.register, MODEL_RULES.register


@attrs.frozen
class Complex:
    re: Tensor
    im: Tensor


@attrs.frozen
class Expected:
    """The shape and dtype of a result of PyTorch's. Unlike a meta tensor, it can hold named sizes."""

    shape: tuple[int, ...]
    dtype: torch.dtype

    @staticmethod
    def like(x: Tensor) -> "Expected":
        return Expected(x.shape, DTYPES[x.dtype])


@attrs.frozen
class Call:
    """A call of an ATen op. ``shape`` and ``dtype`` are those of its first result.

    Attributes:
        expected: PyTorch's result or an ``Expected``, or a tuple of them. Only shapes and dtypes count.
        node: The node of an exported graph, or None for a call that PyTorch has run eagerly.
    """

    op: Any
    expected: Any
    node: Any = None
    _known: Mapping[int, torch.Tensor] = {}

    @property
    def first(self) -> Any:
        """The first result that is present."""
        is_several = isinstance(self.expected, list | tuple)
        return next(one for one in self.expected if one is not None) if is_several else self.expected

    @property
    def name(self) -> str:
        """The op and its overload, as in ``add.Tensor``."""
        return str(self.op.__name__)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.first.shape)

    @property
    def dtype(self) -> DType:
        return dtype_of(self.first.dtype.to_real())

    def value_of(self, argument: Tensor) -> torch.Tensor | None:
        """The argument's value, if that depends on no input and no weight."""
        return self._known.get(id(argument))

    def is_part_of(self, *names: str) -> bool:
        """Whether export made it by decomposing an op whose name contains one of ``names``."""
        return self.node is not None and any(name in str(self.node.meta.get("torch_fn")) for name in names)

    def uses(self, result: int) -> bool:
        """Whether the result at that position may be used."""
        return self.node is None or any(user.args[1] == result and user.users for user in self.node.users)

    def apply(self, *arguments: Any) -> Any:
        """Records the call by its rule, and gives results of the expected shapes and dtypes."""
        flat = [one for argument in arguments for one in (argument if isinstance(argument, list) else [argument])]
        is_complex = any(isinstance(one, Complex | complex) for one in flat)
        if not (function := rule_for(self.op, COMPLEX_RULES if is_complex else RULES)):
            raise Refusal(f"it is not imported for {'complex' if is_complex else 'real'} numbers")
        result = function(self, *arguments)
        if isinstance(result, tuple):
            return tuple(map(conformed, result, self.expected))
        return conformed(result, self.first)


@attrs.frozen
class ModelCall(Call):
    """What a rule of ``MODEL_RULES`` gets.

    Attributes:
        has_new_size: Whether the data decides a size of the result. Only its dtype is then known.
    """

    seeds: Seeds = attrs.field(kw_only=True)
    has_new_size: bool = attrs.field(kw_only=True)


def has_rule(op: Any) -> bool:
    return bool(rule_for(op) or rule_for(op, COMPLEX_RULES))


def arguments_of(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """Every argument of the op's schema, in order."""
    rest = op._schema.arguments[len(args) :]
    return [*args, *(kwargs.get(argument.name, argument.default_value) for argument in rest)]


def conformed(result: Any, expected: Any) -> Any:
    """A rule's result in the dtype of PyTorch's."""
    if result is None or expected is None:
        return None
    if expected.dtype.is_complex:
        z, part = as_complex(result), Expected(expected.shape, expected.dtype.to_real())
        return Complex(conformed(z.re, part), conformed(z.im, part))
    if differ(result.shape, tuple(expected.shape)):
        raise Refusal(f"its result would have shape {list(result.shape)}, and PyTorch's has {list(expected.shape)}")
    for ours, theirs in zip(result.shape, expected.shape, strict=True):
        require(ours == theirs)
    return cast(shorthands.reshape(result, expected.shape), dtype_of(expected.dtype))


def input_gradient(forward: str, grad: Tensor, x: Tensor, *options: Any) -> Tensor:
    """The gradient for ``x`` through the rule of the op ``forward``, given that of the op's result."""
    name, _, overload = forward.partition(".")
    call = Call(getattr(getattr(torch.ops.aten, name), overload or "default"), Expected.like(grad))
    return vjp(lambda x: call.apply(x, *options), [x], grad)[0]


def rule_for(target: Any, table: RuleTable = RULES) -> Callable[..., Any] | None:
    if getattr(target, "namespace", None) not in ("aten", "opstream", "torchvision"):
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


def folded(value: torch.Tensor) -> Any:
    """A constant for a value that PyTorch has computed, without the copies that broadcasting made."""
    if value.is_complex():
        return Complex(folded(value.real), folded(value.imag))
    dtype = dtype_of(value.dtype)
    if value.numel() > 1 and value.any().item() is False:
        return full(value.shape, 0, dtype)
    core = value[tuple(slice(None) if stride else slice(1) for stride in value.stride())]
    return shorthands.expand(constant(to_numpy(core)), value.shape)


def arange(start: float, end: float | None = None, step: float = 1, dtype: DType = DType.I64) -> Tensor:
    return _recorder().arange(start, end, step, dtype)  # type: ignore[no-any-return]


def _recorder() -> Any:
    return active_capture.recorder


def cast(value: Any, dtype: DType) -> Any:
    """A tensor, a number or None, in ``dtype``. Like PyTorch, it refuses a number that an integer cannot hold."""
    if isinstance(value, Tensor):
        return shorthands.cast(value, dtype)
    if value is None or (isinstance(value, Dim) and dtype is not DType.BOOL):
        return value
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
