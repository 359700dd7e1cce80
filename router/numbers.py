"""Numbers that are inputs of a graph. They are weakly typed, as Python's are: they never change a tensor's dtype."""

from collections.abc import Container, Sequence
from typing import Any

import ir
from ir import DType, NewHandle, OpIr, TensorIr
from ir.ops.elementwise import Elementwise
from ir.ops.indexing import Scatter
from ir.tensor import as_number
from router.tensor import Tensor, active_capture

NUMBER_DTYPES = {bool: DType.BOOL, int: DType.I64, float: DType.F64}
_CONVERSIONS = (ir.CastOpIr, ir.QuantizeOpIr, ir.DequantizeOpIr)


class RuntimeNumber(Tensor):
    """A 0-d tensor that stands for a Python bool, int or float. An op on only such numbers returns another."""

    __slots__ = ()

    def __index__(self) -> int:
        if self.dtype.is_float and not active_capture.recorder:
            raise TypeError("a float cannot be interpreted as an integer")
        return int(self.item())

    def __repr__(self) -> str:
        if not (active_capture.recorder or self._recorder.is_capture):
            return super().__repr__()
        return f"<{self.subject}, known only at run time unless it is in jit's static>"

    @property
    def subject(self) -> str:
        return f"the number {self.name!r}" if self.name else "a number"


def as_runtime_number(tensor: Tensor) -> Tensor:
    """Changes a new tensor's class in place, because a second object for its handle would drop the handle twice."""
    tensor.__class__ = RuntimeNumber
    return tensor


def takes_numbers(op_class: type[OpIr]) -> bool:
    """Whether this op accepts a number in place of a tensor of any dtype."""
    return issubclass(op_class, Elementwise | Scatter) and op_class not in _CONVERSIONS


def ops_with_numbers(
    op_class: type[OpIr], operands: Sequence[Any], numbers: Container[int], options: Sequence[Any], new: NewHandle
) -> list[OpIr]:
    """The op, with casts so that the run-time numbers, whose ids are ``numbers``, are applied in the compute type."""
    selector = 0 if op_class is ir.WhereOpIr else 1 if issubclass(op_class, Scatter) else None
    values = {position: operand for position, operand in enumerate(operands) if position != selector}
    only_numbers = all(operand.id in numbers for operand in operands if type(operand) is TensorIr)
    dtype = _common_dtype(op_class, list(values.values()), numbers, only_numbers)
    compute = DType.I64 if dtype.is_integer else dtype.compute
    steps: list[OpIr] = []

    def add(step_class: type[OpIr], *arguments: Any) -> TensorIr:
        steps.append(step_class.create(*arguments, new))
        return steps[-1].outputs[0]

    if not any(type(value) is TensorIr for value in values.values()):  # Only the selector is a number.
        if only_numbers:
            values[1] = add(ir.FullOpIr, (), values[1], dtype)
        compute = dtype
    for position, value in values.items():
        if type(value) is TensorIr and value.dtype is not compute and (value.dtype is dtype or value.id in numbers):
            values[position] = add(ir.CastOpIr, value, compute)
    if selector == 1 and type(operands[2]) is TensorIr and operands[2].id in numbers:
        values[2] = add(ir.ExpandOpIr, values[2], getattr(operands[1], "shape", ()))
    out = add(op_class, *[values.get(position, operand) for position, operand in enumerate(operands)], *options)
    if out.dtype is compute and compute is not dtype:
        add(ir.CastOpIr, out, dtype)
    return steps


def _common_dtype(op_class: type[OpIr], values: Sequence[Any], numbers: Container[int], only_numbers: bool) -> DType:
    tensors = [value for value in values if type(value) is TensorIr]
    kinds = {tensor.dtype for tensor in tensors if tensor.id in numbers}
    if typed := next((tensor for tensor in tensors if tensor.id not in numbers), None):
        if (DType.F64 in kinds and not typed.dtype.is_float) or (DType.I64 in kinds and typed.dtype is DType.BOOL):
            kind = "a float" if DType.F64 in kinds else "an int"
            raise op_class.invalid(f"{kind} that is known only at run time may not fit {typed}; convert one with cast")
        return typed.dtype
    constants = [number for number in map(as_number, values) if number is not None]
    kinds |= {NUMBER_DTYPES.get(type(number), DType.I64) for number in constants}
    if (
        op_class is ir.PowOpIr and (exponent := as_number(values[1])) is not None and exponent < 0
    ):  # As in Python, where 2 ** -1 is 0.5.
        kinds.add(DType.F64)
    selects = op_class in (ir.WhereOpIr, ir.ClampOpIr)
    if DType.F64 in kinds or not (selects or DType.I64 in getattr(op_class, "accepts", ())):
        return DType.F64 if only_numbers else DType.F32
    return DType.BOOL if kinds == {DType.BOOL} and op_class is ir.WhereOpIr else DType.I64
