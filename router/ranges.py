"""``arange`` between bounds that are tensors."""

from typing import Any

from ir import Dim, DType, InvalidOpError
from ir.dim import surely
from ir.dtype import DTypeLike
from ir.tensor import as_number
from router.tensor import Tensor, own_handle, recorder_of


def range_between(bounds: tuple[Any, Any, Any], dtype: DTypeLike | None) -> Tensor:
    """``bounds`` are the start, the end and the step. As with numbers, the arithmetic is in i64 or f64."""
    tensors = [bound for bound in bounds if isinstance(bound, Tensor)]
    for bound in bounds:
        if isinstance(bound, Tensor) and (surely(bound.size != 1) or bound.dtype is DType.BOOL):
            raise InvalidOpError(f"arange: a bound must be one number, not a tensor {own_handle(bound)}")
        if not isinstance(bound, Tensor) and as_number(bound) is None:
            raise InvalidOpError(f"arange: a bound must be a number or a Tensor, not {bound!r}")
    if not isinstance(bounds[2], Tensor) and surely(bounds[2] == 0):
        raise InvalidOpError("arange: step must not be 0")
    floats = [tensor.dtype for tensor in tensors if tensor.dtype.is_float and type(tensor) is Tensor]
    is_float = any(one.dtype.is_float if isinstance(one, Tensor) else type(as_number(one)) is float for one in bounds)
    wide = DType.F64 if is_float else DType.I64
    start, end, step = (_scalar(bound, wide) for bound in bounds)
    is_plain = [not isinstance(bound, Tensor) and surely(bound == usual) for bound, usual in ((start, 0), (step, 1))]

    span = end if is_plain[0] else end - start
    if is_float:
        steps = (span / step).ceil()
        is_finite = (steps.abs() < 2.0**62).cast("i64")
        count = (steps.clamp(0).cast("i64") + 1) * is_finite - 1  # No size is -1.
    else:
        count = (span if is_plain[1] else -(-span // step)).clamp(0)
    values: Tensor = count.client.arange(recorder_of(count).size_from(count, Dim("steps", 0)), dtype=wide)
    values = values if is_plain[1] else values * step
    values = values if is_plain[0] else values + start
    wanted = DType.of(dtype or (floats[0] if floats else DType.F32 if is_float else DType.I64))
    return values if wanted is wide else values.cast(wanted)


def _scalar(bound: Any, dtype: DType) -> Any:
    if not isinstance(bound, Tensor):
        return bound
    bound = bound.reshape(()) if bound.ndim else bound
    return bound if bound.dtype is dtype else bound.cast(dtype)
