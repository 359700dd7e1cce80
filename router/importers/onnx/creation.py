"""Tensors made of numbers and shapes alone."""

from collections.abc import Sequence

import numpy as np

from ir import DType, InvalidOpError
from ir.dtype import Array
from router.importers.onnx.data_sizes import sizes_in
from router.importers.onnx.table import Node, constant, direct, dtype_of, numbers, recorder, rule
from router.shorthands import cast
from router.tensor import Tensor

direct(Size=lambda x: recorder().from_sizes(x.size))


@rule("Constant")
def constant_node(
    node: Node,
    *,
    value: Array | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
) -> Tensor:
    given = (value, value_float, value_floats, value_int, value_ints)
    dtypes = (None, DType.F32, DType.F32, DType.I64, DType.I64)
    found = [constant(data, dtype) for data, dtype in zip(given, dtypes, strict=True) if data is not None]
    if len(found) != 1:
        raise InvalidOpError(f"it must have one value, but has {len(found)}")
    return found[0]


@rule("Shape")
def shape_of(node: Node, x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return recorder().from_sizes(x.shape[start:end])


@rule("ConstantOfShape")
def constant_of_shape(node: Node, shape: Tensor, *, value: Array | None = None) -> Tensor:
    fill = np.zeros(1, np.float32) if value is None else value
    return recorder().full(sizes_in(shape, "shape"), fill.item(), fill.dtype)


@rule("Range")
def arange(node: Node, start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    bounds = [numbers(one, "bounds")[0] if recorder().follows(one) else one for one in (start, limit, delta)]
    first, end, step = bounds
    if all(isinstance(one, int | float) for one in bounds) and (end - first) * step < 0:
        return recorder().zeros((0,), start.dtype)
    return recorder().arange(first, end, step, start.dtype)


@rule("EyeLike")
def eye_like(node: Node, x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    rows, columns = map(recorder().arange, x.shape)
    return cast(rows[:, None] + k == columns, x.dtype if dtype is None else dtype_of(dtype))
