"""Operands such as shapes and bounds, in which an element that the data decides becomes a named size."""

from typing import TypeGuard

from ir import ConcatOpIr, Dim, DType
from ir.dim import same
from ir.ops.shape import Reshaping
from router import ops
from router.importers.onnx.table import Ints, fixed, ints, recorder
from router.shorthands import cast
from router.tensor import Tensor, own_handle

_FAR = 2**48  # No axis is this long. Exporters give the largest i64 for an open end.


def sizes_in(value: Ints, what: str) -> list[int]:
    """For an operand that cannot be negative."""
    sizes: list[int] = []
    for part in _parts(value):
        if isinstance(part, Tensor) and _is_data(part):
            sizes += map(_size, [part] if same(part.size, 1) else part.reshape(fixed(part.size, f"{what}'s length")))
        else:
            sizes += ints(part, what)
    return sizes


def shape_in(value: Ints) -> list[int]:
    """A number that the model computes is taken for a size. A whole vector might hold a -1, and so is refused."""
    return [size for part in _parts(value) for size in ([_size(part)] if _is_one(part) else ints(part, "shape"))]


def positions_in(value: Ints, what: str) -> list[int]:
    """The same for pads and the bounds of a slice, which may be negative."""
    return [size for part in _parts(value) for size in ([_signed(part)] if _is_one(part) else ints(part, what))]


def _is_data(value: Tensor) -> bool:
    return not (recorder().follows(value) or recorder().deciding_sizes(value))


def _is_one(value: Ints) -> TypeGuard[Tensor]:
    return isinstance(value, Tensor) and _is_data(value) and fixed(value.size, "operand's length") == 1


def _parts(value: Ints) -> list[Ints]:
    """What a vector was joined from."""
    if not isinstance(value, Tensor) or recorder().follows(value) or value.ndim != 1:
        return [value]
    op = recorder().maker_of(own_handle(value))
    joined = recorder().tensors_for(op.tensors) if isinstance(op, ConcatOpIr) else ()
    return [part for one in joined for part in _parts(one)] or [value]


def _size(x: Tensor) -> int:
    """One number has one name, in whatever shape it is used."""
    handle, known = own_handle(x), recorder().data_sizes
    while isinstance(op := recorder().maker_of(handle), Reshaping):
        (handle,) = op.inputs
    if handle.id not in known:
        known[handle.id] = recorder().size_from(x, Dim("size", 0))
    return known[handle.id]


def _signed(x: Tensor) -> int:
    x = cast(x, DType.I64)
    return _size(ops.clamp(x, 0, _FAR)) - _size(-ops.clamp(x, -_FAR, 0))
