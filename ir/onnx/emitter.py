"""Collects ONNX nodes as plain data."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ir.decompose import decompose, widened
from ir.dim import dims_in, possibly, same
from ir.dtype import Array, DType
from ir.errors import UnsupportedOpError
from ir.op import OpIr
from ir.ops.shape import Movement
from ir.options import Pairs
from ir.rules import RuleTable
from ir.tensor import Scalar, Shape, TensorIr

OPSET = 20

# ONNX Runtime adds f32 terms one by one, so its error grows with their number. These many are within tolerance:
LONG_SUM = 1 << 10  # where it keeps one running total,
LONG_VECTOR_SUM = 1 << 13  # and where it keeps one for each lane of a vector.


class Value(NamedTuple):
    """``is_constant`` says that it depends on no input, so that a runtime may fold it."""

    name: str
    dtype: DType
    is_constant: bool = False


class Node(NamedTuple):
    """``dtype`` is the type that the node works on. An attribute may be a ``DType``. An omitted input is None."""

    kind: str
    name: str
    inputs: list[Value | None]
    outputs: list[Value]
    attributes: dict[str, Any]
    dtype: DType


class Body(NamedTuple):
    """A subgraph, as a node's attribute. Its nodes may read the values around it. ``ranks`` are those of its inputs."""

    nodes: list[Node]
    inputs: list[Value]
    outputs: list[Value]
    ranks: list[int]


Given: TypeAlias = Value | TensorIr | None

_RULES = RuleTable("ONNX rule")
rule = _RULES.register
"""Registers a function that takes an emitter and an op, and returns its outputs, or None to have it decomposed."""

_PREDICATES = {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN", "IsInf"}
_MOVES = {"Reshape", "Transpose", "Expand", "Slice"}


def pads(padding: Pairs) -> list[int]:
    """ONNX lists all beginnings, then all ends."""
    return [pair[side] for side in (0, 1) for pair in padding]


def is_empty(x: TensorIr) -> bool:
    """Whether it has no elements, whatever its named sizes are."""
    return any(type(size) is int and not size for size in x.shape)


class Emitter:
    """Call it to add a node.

    Args:
        guarded: Also compute ``guards``: flags for data on which ONNX, or ONNX Runtime, differs from our definition.
        taken: Names that the nodes' own values must not use.
    """

    def __init__(self, *, guarded: bool, taken: Iterable[str] = ()) -> None:
        self.guarded = guarded
        self.nodes: list[Node] = []
        self.values: dict[int, Value] = {}
        self.weights: Mapping[int, Array] = {}  # The elements of those values that are fixed in the model.
        self.arrays: dict[str, Array] = {}
        self.guards: list[Value] = []
        self._constants: dict[object, Value] = {}
        self._producers: dict[Value | None, str | None] = {}
        self._scope, self._numbers = "", itertools.count()
        names = set(taken)
        self._names = (name for number in itertools.count() if (name := f"t{number}") not in names)

    def add(self, op: OpIr) -> None:
        """Adds the nodes for ``op``, whose inputs must be in ``values``."""
        self._scope = f"/{op.origin.scope}" if op.origin and op.origin.scope else ""
        if op.outputs and all(is_empty(out) for out in op.outputs):  # Many of ONNX Runtime's kernels refuse these.
            self.values.update({out.id: self._empty(out) for out in op.outputs})
            return
        steps = None if isinstance(op, Movement) else widened(op)
        results = _RULES[type(op)](self, op) if steps is None and type(op) in _RULES else None
        if results is not None:
            for out, result in zip(op.outputs, [results] if isinstance(results, Value) else results, strict=True):
                self.values[out.id] = self.cast(result, out.dtype)
        elif steps := steps or decompose(op):
            for step in steps:
                self.add(step)
        else:
            raise UnsupportedOpError(f"ONNX has no counterpart of {op.name}")

    def _empty(self, out: TensorIr) -> Value:
        if dims_in(out.shape):
            return self.full(0, out.dtype, out.shape)
        return self.constant(np.empty(out.shape), out.dtype)

    def __call__(self, kind: str, /, *inputs: Given | float, **attributes: Any) -> Value:
        """Adds a node with one output. A number among ``inputs`` takes the type of the others."""
        return self.many(kind, [None], *inputs, **attributes)[0]

    def many(
        self, kind: str, dtypes: Sequence[DType | None], /, *inputs: Given | float, **attributes: Any
    ) -> list[Value]:
        typed = inputs[1:] if kind == "Where" else inputs
        dtype = next(value.dtype for value in typed if isinstance(value, Value | TensorIr))
        values = [None if value is None else self.value(value, dtype) for value in inputs]
        while values[-1] is None:
            values.pop()
        is_constant = all(value is None or value.is_constant for value in values)
        usual = DType.BOOL if kind in _PREDICATES else dtype
        outputs = [Value(next(self._names), given or usual, is_constant) for given in dtypes]
        self.nodes.append(Node(kind, f"{self._scope}/{kind}_{next(self._numbers)}", values, outputs, attributes, dtype))
        self._producers[outputs[0]] = self._producers.get(values[0]) if kind in _MOVES else kind
        return outputs

    def value(self, operand: Value | TensorIr | Scalar | float, dtype: DType | None = None) -> Value:
        """An operand's value. A number becomes a constant of ``dtype``."""
        if isinstance(operand, Value):
            return operand
        if isinstance(operand, TensorIr):
            return self.values[operand.id]
        assert dtype is not None
        return self.constant(operand.value if isinstance(operand, Scalar) else operand, dtype)

    def variable(self, dtype: DType) -> Value:
        """A new value that no node makes, for an input of a ``Body``."""
        return Value(next(self._names), dtype)

    def constant(self, data: Any, dtype: DType = DType.I64) -> Value:
        """A number, or nested sequences of them."""
        with np.errstate(over="ignore"):
            array = np.asarray(data, dtype.numpy)
        key = (dtype, array.shape, array.tobytes())
        if key not in self._constants:
            self._constants[key] = Value(next(self._names), dtype, is_constant=True)
            self.arrays[self._constants[key].name] = array
        return self._constants[key]

    def full(self, number: Scalar | float, dtype: DType, shape: Shape) -> Value:
        return self("Expand", self.value(number, dtype), self.constant(shape))

    def range(self, start: int, end: int | None = None) -> Value:
        """As Python's ``range``. The model makes it, so that a small graph with large shapes gives a small model."""
        return self("Range", *map(self.constant, (0, start, 1) if end is None else (start, end, 1)))

    def producer(self, x: Value | TensorIr) -> str | None:
        """The kind of node that computed the elements of ``x``, looking through nodes that only move them."""
        return self._producers.get(self.value(x))

    def for_sum(self, x: Value | TensorIr, terms: int) -> Value:
        """``x`` in a dtype that is accurate enough for a running sum of ``terms`` elements."""
        return self.cast(x, DType.F64 if x.dtype.is_float and possibly(terms > LONG_SUM) else x.dtype)

    def cast(self, x: Value | TensorIr, dtype: DType) -> Value:
        if x.dtype is dtype:
            return self.value(x)
        if self.producer(x) == "Cast":  # ONNX Runtime 1.20 would merge the two, and skip what the first rounds off.
            x = self("Reshape", x, *self.many("Shape", [DType.I64], x))
        return self.many("Cast", [dtype], x, to=dtype)[0]

    def reshape(self, x: Value | TensorIr, shape: Sequence[int]) -> Value:
        has_zero = any(possibly(size == 0) for size in shape)
        return self("Reshape", x, self.constant(shape), **({"allowzero": 1} if has_zero else {}))

    def transpose(self, x: Value | TensorIr, order: Sequence[int]) -> Value:
        """ONNX Runtime takes any Transpose beside a Gemm to swap the axes, so one that moves nothing is left out."""
        return self.value(x) if list(order) == sorted(order) else self("Transpose", x, perm=order)

    def pad(self, x: Value | TensorIr, padding: Pairs, number: Value | float = 0, mode: str = "constant") -> Value:
        """It names its axes. Otherwise ONNX Runtime merges it into a pool, where padding means another thing."""
        if all(same(amount, 0) for amount in pads(padding)):
            return self.value(x)
        return self("Pad", x, self.constant(pads(padding)), number, self.constant(range(len(padding))), mode=mode)

    def slice(self, x: Value | TensorIr, axis: int, start: int, end: int, step: int = 1) -> Value:
        return self("Slice", x, *(self.constant([number]) for number in (start, end, axis, step)))

    def guard(self, flags: Callable[[], Value]) -> None:
        """Marks the run's results as unreliable if any of ``flags`` is set."""
        if self.guarded:
            self.guards.append(self("ReduceMax", self.cast(flags(), DType.I32), keepdims=0))

    def guard_nan(self, x: Value | TensorIr) -> None:
        if x.dtype.is_float:
            self.guard(lambda: self("IsNaN", self("ReduceSum", x, keepdims=0)))

    def index(self, indices: Value | TensorIr, size: int) -> Value:
        """``indices`` as i64. ONNX would wrap a negative one around, and some providers do not check a large one."""
        wide = self.cast(indices, DType.I64)
        self.guard(lambda: self("Or", self("Less", wide, 0), self("GreaterOrEqual", wide, size)))
        return self("Clip", wide, 0, size - 1) if self.guarded else wide
