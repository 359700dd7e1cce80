"""Gathers ONNX nodes as plain data."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from ir.decompose import decompose, widened
from ir.dtype import Array, DType
from ir.errors import UnsupportedOpError
from ir.op import OP_CLASSES, OpIr
from ir.ops.shape import Movement
from ir.tensor import Scalar, TensorIr

OPSET = 20


class Value(NamedTuple):
    name: str
    dtype: DType


class Node(NamedTuple):
    """``dtype`` is the type that the node works on. An attribute may be a ``DType`` or an array."""

    kind: str
    name: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]
    dtype: DType


Given: TypeAlias = Value | TensorIr | None
Rule: TypeAlias = Callable[["Emitter", Any], Value | Sequence[Value] | None]
R = TypeVar("R", bound=Rule)

_RULES: dict[type[OpIr], Rule] = {}
_TESTS = {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN", "IsInf"}


def rule(*families: type[OpIr]) -> Callable[[R], R]:
    """Registers a function that emits the outputs of these ops, or gives None to have them decomposed."""

    def register(function: R) -> R:
        _RULES.update({op_class: function for op_class in OP_CLASSES.values() if issubclass(op_class, families)})
        return function

    return register


class Emitter:
    """Call it to add a node.

    Args:
        guarded: Also compute ``doubts``: flags for data on which ONNX, or ONNX Runtime, parts from our definition.
        taken: Names that the nodes' own values must keep clear of.
    """

    def __init__(self, *, guarded: bool, taken: Iterable[str] = ()) -> None:
        self.guarded = guarded
        self.nodes: list[Node] = []
        self.values: dict[int, Value] = {}
        self.arrays: dict[str, Array] = {}
        self.doubts: list[Value] = []
        self._small: dict[object, Value] = {}
        self._scope = ""
        names = set(taken)
        self._names = (name for number in itertools.count() if (name := f"t{number}") not in names)

    def add(self, op: OpIr) -> None:
        """Adds the nodes for ``op``, whose inputs must be in ``values``."""
        self._scope = f"/{op.origin.scope}" if op.origin and op.origin.scope else ""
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

    def __call__(self, kind: str, /, *inputs: Given | float, **attributes: Any) -> Value:
        """Adds a node with one output. A number among ``inputs`` takes the type of the others."""
        return self.many(kind, [None], *inputs, **attributes)[0]

    def many(
        self, kind: str, dtypes: Sequence[DType | None], /, *inputs: Given | float, **attributes: Any
    ) -> list[Value]:
        typed = inputs[1:] if kind == "Where" else inputs
        dtype = next(value.dtype for value in typed if isinstance(value, Value | TensorIr))
        names = ["" if value is None else self.value(value, dtype).name for value in inputs]
        outputs = [Value(next(self._names), given or (DType.BOOL if kind in _TESTS else dtype)) for given in dtypes]
        while not names[-1]:
            names.pop()
        label = f"{self._scope}/{kind}_{len(self.nodes)}"
        self.nodes.append(Node(kind, label, names, [output.name for output in outputs], attributes, dtype))
        return outputs

    def value(self, operand: Value | TensorIr | Scalar | float, dtype: DType | None = None) -> Value:
        """An operand's value. A number becomes a constant of ``dtype``."""
        if isinstance(operand, Value):
            return operand
        if isinstance(operand, TensorIr):
            return self.values[operand.id]
        assert dtype is not None
        return self.constant(operand.value if isinstance(operand, Scalar) else operand, dtype)

    def constant(self, data: Any, dtype: DType = DType.I64) -> Value:
        with np.errstate(over="ignore"):
            array = np.asarray(data, dtype.numpy)
        key = (dtype, array.shape, array.tobytes())
        if key not in self._small:
            self._small[key] = Value(next(self._names), dtype)
            self.arrays[self._small[key].name] = array
        return self._small[key]

    def cast(self, x: Value | TensorIr, dtype: DType) -> Value:
        return self.value(x) if x.dtype is dtype else self.many("Cast", [dtype], x, to=dtype)[0]

    def reshape(self, x: Value | TensorIr, shape: Sequence[int]) -> Value:
        return self("Reshape", x, self.constant(shape), **({"allowzero": 1} if 0 in shape else {}))

    def slice(self, x: Value | TensorIr, axis: int, start: int, end: int, step: int = 1) -> Value:
        return self("Slice", x, *(self.constant([number]) for number in (start, end, axis, step)))

    def doubt(self, flags: Callable[[], Value]) -> None:
        """Has the result distrusted if any of ``flags`` is set."""
        if self.guarded:
            self.doubts.append(self("ReduceMax", self.cast(flags(), DType.I32), keepdims=0))

    def doubt_nan(self, x: Value | TensorIr) -> None:
        if x.dtype.is_float:
            self.doubt(lambda: self("IsNaN", self("ReduceSum", x, keepdims=0)))

    def index(self, indices: Value | TensorIr, size: int) -> Value:
        """``indices`` as i64. ONNX would wrap a negative one round, and some providers let a large one pass."""
        wide = self.cast(indices, DType.I64)
        self.doubt(lambda: self("Or", self("Less", wide, 0), self("GreaterOrEqual", wide, size)))
        return self("Clip", wide, 0, size - 1) if self.guarded else wide
