"""Scalars and vectors in an emitter. Each operation on them adds an instruction to the function being emitted."""

import contextvars
from collections.abc import Callable
from typing import Any, Self, TypeAlias

import numpy as np
from llvmlite import ir as llvm

Type: TypeAlias = np.dtype[Any]
Like: TypeAlias = "Value | float"

INDEX, BOOL = np.dtype(np.int64), np.dtype(np.bool_)
POINTER = llvm.PointerType()

ir_builder: contextvars.ContextVar[Any] = contextvars.ContextVar("ir_builder")


def type_of(dtype: Type, width: int = 1) -> Any:
    if dtype.kind == "f":
        scalar = llvm.FloatType() if dtype.itemsize == 4 else llvm.DoubleType()
    else:
        scalar = llvm.IntType(1 if dtype == BOOL else 8 * dtype.itemsize)
    return scalar if width == 1 else llvm.VectorType(scalar, width)


def _arithmetic(floats: str, integers: str, *, reflected: bool = False) -> Callable[["Value", Like], "Value"]:
    def method(self: "Value", other: Like) -> "Value":
        lhs, rhs = unified(other, self) if reflected else unified(self, other)
        return lhs.of(getattr(ir_builder.get(), floats if lhs.dtype.kind == "f" else integers)(lhs.code, rhs.code))

    return method


def _comparison(sign: str) -> Callable[["Value", Like], "Value"]:
    def method(self: "Value", other: Like) -> "Value":
        lhs, rhs = unified(self, other)
        floats = "fcmp_unordered" if sign == "!=" else "fcmp_ordered"
        name = {"f": floats, "i": "icmp_signed"}.get(lhs.dtype.kind, "icmp_unsigned")
        return Value(getattr(ir_builder.get(), name)(sign, lhs.code, rhs.code), BOOL, lhs.width)

    return method


class Value:
    """``width`` numbers of one dtype. ``//`` and ``%`` are for integers that are not negative.

    A vector may take several registers. Its width should be a power of two: LLVM carries any other from one block of
    code to the next a lane at a time.
    """

    def __init__(self, code: Any, dtype: Type, width: int = 1) -> None:
        self._code, self.dtype, self.width = code, dtype, width

    @property
    def code(self) -> Any:
        return self._code

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __sub__, __rsub__ = _arithmetic("fsub", "sub"), _arithmetic("fsub", "sub", reflected=True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv", ""), _arithmetic("fdiv", "", reflected=True)
    __floordiv__, __mod__ = _arithmetic("", "udiv"), _arithmetic("", "urem")
    __and__, __or__, __xor__ = _arithmetic("", "and_"), _arithmetic("", "or_"), _arithmetic("", "xor")
    __lshift__, __rshift__ = _arithmetic("", "shl"), _arithmetic("", "ashr")
    __lt__, __le__, __gt__, __ge__ = _comparison("<"), _comparison("<="), _comparison(">"), _comparison(">=")
    equals, differs = _comparison("=="), _comparison("!=")

    def __neg__(self) -> "Value":
        return self.of(ir_builder.get().fneg(self.code)) if self.dtype.kind == "f" else 0 - self

    def __invert__(self) -> "Value":
        return self.equals(0)

    def __bool__(self) -> bool:
        raise TypeError("a symbolic value is not known while the code is emitted")

    def of(self, code: Any) -> "Value":
        """The result of an instruction, which has this value's type."""
        return Value(code, self.dtype, self.width)

    def to(self, dtype: Type) -> "Value":
        """Casts to another dtype. Floats that are cast to integers must be in range."""
        if dtype == self.dtype:
            return self
        if dtype == BOOL:
            return self.differs(0)
        signed, grows = self.dtype.kind == "i", self.dtype == BOOL or dtype.itemsize > self.dtype.itemsize
        if self.dtype.kind == "f":
            name = "fptosi" if dtype.kind != "f" else "fpext" if grows else "fptrunc"
        elif dtype.kind == "f":
            name = "sitofp" if signed else "uitofp"
        else:
            name = "trunc" if not grows else "sext" if signed else "zext"
        return Value(getattr(ir_builder.get(), name)(self.code, type_of(dtype, self.width)), dtype, self.width)

    def bits_as(self, dtype: Type) -> "Value":
        return Value(ir_builder.get().bitcast(self.code, type_of(dtype, self.width)), dtype, self.width)

    def lane(self, index: int) -> "Value":
        return self if self.width == 1 else Value(ir_builder.get().extract_element(self.code, _i32(index)), self.dtype)

    def splat(self, width: int) -> "Value":
        """Broadcasts a scalar to ``width`` lanes."""
        if width == self.width:
            return self
        empty = llvm.Constant(type_of(self.dtype, width), llvm.Undefined)
        first = Value(ir_builder.get().insert_element(empty, self.code, _i32(0)), self.dtype, width)
        return shuffle(first, first, [0] * width)


class Variable(Value):
    """A value that a loop or a branch may change, with ``set`` or ``+=``."""

    def __init__(self, initial: Like) -> None:
        (value,) = unified(initial)
        super().__init__(on_stack(type_of(value.dtype, value.width)), value.dtype, value.width)
        self.set(value)

    @property
    def code(self) -> Any:
        return ir_builder.get().load(self._code, typ=type_of(self.dtype, self.width))

    def set(self, value: Like) -> None:
        ir_builder.get().store(typed(value, self.dtype).splat(self.width).code, self._code)

    def __iadd__(self, term: Like) -> Self:
        self.set(self + term)
        return self


def _i32(number: int) -> Any:
    return llvm.Constant(llvm.IntType(32), number)


def on_stack(kind: Any, count: int | None = None) -> Any:
    """Allocates stack memory that lasts as long as the kernel's call."""
    entry = ir_builder.get().function.entry_basic_block
    with ir_builder.get().goto_block(entry):
        address = ir_builder.get().alloca(kind, count)
    address.type, address.align = POINTER, 64 if count else None
    return address


def constant(number: float, dtype: Type, width: int = 1) -> Value:
    return Value(llvm.Constant(type_of(dtype), dtype.type(number).item()), dtype).splat(width)


def typed(value: Like, dtype: Type) -> Value:
    return value if isinstance(value, Value) else constant(value, dtype)


def unified(*operands: Like) -> list[Value]:
    """Broadcasts the operands to one width. Python's numbers take the others' dtype, or else ``INDEX``."""
    values = [operand for operand in operands if isinstance(operand, Value)]
    dtype, width = values[0].dtype if values else INDEX, max((value.width for value in values), default=1)
    return [typed(operand, dtype).splat(width) for operand in operands]


def where(condition: Value, yes: Like, no: Like) -> Value:
    width = max(value.width for value in (condition, yes, no) if isinstance(value, Value))
    yes, no = (value.splat(width) for value in unified(yes, no))
    return yes.of(ir_builder.get().select(condition.code, yes.code, no.code))


def vector(lanes: list[Value]) -> Value:
    if len(lanes) == 1:
        return lanes[0]
    code = llvm.Constant(type_of(lanes[0].dtype, len(lanes)), llvm.Undefined)
    for index, lane in enumerate(lanes):
        code = ir_builder.get().insert_element(code, lane.code, _i32(index))
    return Value(code, lanes[0].dtype, len(lanes))


def shuffle(first: Value, second: Value, picks: list[int]) -> Value:
    """The lanes at ``picks``, which index the concatenation of ``first`` and ``second``."""
    mask = llvm.Constant(llvm.VectorType(llvm.IntType(32), len(picks)), picks if any(picks) else None)
    return Value(ir_builder.get().shuffle_vector(first.code, second.code, mask), first.dtype, len(picks))


def call(name: str, result: Any, *arguments: Any, fastmath: tuple[str, ...] = ()) -> Any:
    """Calls an intrinsic or a function of the C library."""
    module = ir_builder.get().module
    if name not in module.globals:
        llvm.Function(module, llvm.FunctionType(result, [argument.type for argument in arguments]), name)
    return ir_builder.get().call(module.globals[name], arguments, fastmath=fastmath)


def suffix(dtype: Type, width: int) -> str:
    """A type as the name of an intrinsic spells it."""
    return f"{f'v{width}' if width > 1 else ''}{'f' if dtype.kind == 'f' else 'i'}{8 * dtype.itemsize}"


def intrinsic(name: str, *operands: Like) -> Value:
    """One of LLVM's functions from values of one type to another of that type."""
    first, *_ = values = unified(*operands)
    codes = [value.code for value in values]
    return first.of(call(f"llvm.{name}.{suffix(first.dtype, first.width)}", codes[0].type, *codes))
