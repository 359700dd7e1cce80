"""The base class of all ops, and the registry of op classes."""

import functools
import math
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Self

import attrs

from ir.dim import maximum
from ir.errors import InvalidOpError
from ir.origin import Origin
from ir.schema import LISTS, Role, Schema
from ir.tensor import TensorIr

OP_CLASSES: dict[str, type["OpIr"]] = {}
"""Every op class that has been defined, by name."""

SMALL_SCRATCH_FACTOR = 12
"""An op with ``has_small_scratch`` needs at most this many bytes of scratch for each byte of its inputs and outputs."""

schema_of: Callable[[type["OpIr"]], Schema] = functools.cache(Schema)


def _compiled_on_first_use(name: str) -> property:
    """A property that replaces itself with the schema's getter, since these are read several times for each op."""

    def get(op: "OpIr") -> Any:
        setattr(type(op), name, property(getattr(schema_of(type(op)), name)))
        return getattr(op, name)

    return property(get)


class _OpClass(type):
    """Gives each op class its own getters, and slots even if it adds no field and so has no decorator."""

    def __new__(cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any]) -> "_OpClass":
        getters = {getter: _compiled_on_first_use(getter) for getter in ("inputs", "outputs")}
        return super().__new__(cls, name, bases, {"__slots__": (), **getters, **namespace})


@attrs.frozen(weakref_slot=False)
class OpIr(metaclass=_OpClass):
    """One operation on tensor handles.

    A subclass is a frozen attrs class that lists its inputs (``TensorIr``), then its options, then its outputs
    (``Output``). Its classmethod ``create`` takes the inputs and options in that order, then a source of empty handles;
    it checks them and infers the outputs. A class called ``SomeNameOpIr`` is the op ``some_name``; any other class name
    makes a base for a family of ops.

    Attributes:
        inputs: The tensors that the op reads, in field order, without absent ones and scalars.
        outputs: The tensors that it produces, in the same way.
        has_small_scratch: Whether its kernels at most copy their operands, whatever its options. A server then uses
            ``SMALL_SCRATCH_FACTOR`` as a quick bound. It is False for any class that overrides ``scratch_bytes``.
    """

    name: ClassVar[str]
    has_small_scratch: ClassVar[bool] = False
    origin: Origin | None = attrs.field(default=None, eq=False, repr=False, kw_only=True)

    if TYPE_CHECKING:
        create: ClassVar[Callable[..., Any]]

        @property
        def inputs(self) -> tuple[TensorIr, ...]: ...
        @property
        def outputs(self) -> tuple[TensorIr, ...]: ...

    def __init_subclass__(cls) -> None:
        if callable(cls.scratch_bytes):
            raise InvalidOpError(f"{cls.__name__}.scratch_bytes must be a property, not a method")
        if cls.scratch_bytes is not OpIr.scratch_bytes:
            cls.has_small_scratch = False
        if not cls.__name__.endswith("OpIr"):
            return
        cls.name = re.sub(r"(?<!^)(?=[A-Z])", "_", cls.__name__.removesuffix("OpIr")).lower()
        known = OP_CLASSES.get(cls.name, cls)
        if known.__module__ != cls.__module__ and known.__module__.startswith("ir."):
            raise InvalidOpError(f"{cls.__name__} would replace the built-in op {cls.name}; give it another name")
        OP_CLASSES[cls.name] = cls

    @classmethod
    def invalid(cls, problem: str) -> InvalidOpError:
        """The error for ``create`` to raise."""
        return InvalidOpError(f"{cls.name}: {problem}")

    @property
    def attributes(self) -> dict[str, Any]:
        """The op's options by name. An options class is flattened into its fields."""
        schema = schema_of(type(self))
        pairs = zip(schema.fields, schema.values(self), strict=True)
        return {field.name: value for field, value in pairs if field.role is Role.OPTION}

    @property
    def flops(self) -> int:
        """The arithmetic operations in the op, with a multiply-add as two. By default, one for each element."""
        return maximum(*[tensor.size for tensor in self.inputs + self.outputs])

    @property
    def scratch_bytes(self) -> int:
        """An upper estimate of what a kernel allocates beyond the inputs and outputs. Memory limits count it.

        The default allows four copies of every operand. It leaves out the few fixed megabytes that a thread reuses.
        """
        elements = itemsize = f32_copies = 0
        for tensor in self.inputs + self.outputs:
            size = math.prod(tensor.shape)
            if not size and not self.has_small_scratch:  # A kernel may still allocate for the axes that are not empty.
                elements += math.prod(filter(None, tensor.shape))
            elements += size
            itemsize = max(itemsize, tensor.dtype.itemsize)
            f32_copies += 4 * size * tensor.dtype.is_half
        if self.has_small_scratch:
            return f32_copies + elements * itemsize
        return f32_copies + 4 * max(itemsize, 4) * (elements + self._intermediate_size())

    def _intermediate_size(self) -> int:
        """The elements in a kernel's intermediate arrays, for a family in which those can outgrow the operands."""
        return 0

    def rewired(self, replace: Callable[[TensorIr], TensorIr]) -> Self:
        """The same op on other handles: each input and output goes through ``replace``."""
        schema = schema_of(type(self))
        values = [
            replace(value) if type(value) is TensorIr else tuple(map(replace, value)) if role in LISTS else value
            for role, value in zip(schema.roles.values(), schema.declared(self), strict=True)
        ]
        return type(self)(*values, origin=self.origin)


stamp: Callable[[OpIr, Origin | None], None] = vars(OpIr)["origin"].__set__
"""Sets the origin of a new op. Equality and hashing ignore the origin."""


def variant_of(op: OpIr) -> str:
    """The name in a last scope step such as ``<hardtanh>``, which gives an imported op another gradient; or nothing."""
    step = op.origin.scope.rpartition("/")[2] if op.origin else ""
    return step[1:-1] if step.startswith("<") and step.endswith(">") else ""
