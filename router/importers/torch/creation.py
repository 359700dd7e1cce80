"""Evenly spaced numbers, between ends that are tensors."""

from typing import Any

from ir import DType
from ir.dim import maximum
from router import ops
from router.importers.torch.table import Call, arange, cast, full, rule
from router.tensor import Tensor

_ENDS = ("Tensor_Tensor", "Tensor_Scalar", "Scalar_Tensor")


@rule(" ".join(f"linspace.{ends}" for ends in _ENDS))
def _linspace(call: Call, start: Any, end: Any, steps: int, *_: Any) -> Tensor:
    """Each half counts from its own end. For integers PyTorch rounds the ends first, and its decomposition does not."""
    start, end = (cast(_end(one, call.dtype), DType.F64) for one in (start, end))
    step, counts = (end - start) / maximum(steps - 1, 1), arange(steps, dtype=DType.F64)
    return ops.where(counts < maximum(steps // 2, 1), start + step * counts, end + step * (counts - (steps - 1)))


@rule(" ".join(f"logspace.{ends}" for ends in _ENDS))
def _logspace(call: Call, start: Any, end: Any, steps: int, base: float, *_: Any) -> Tensor:
    return ops.pow(float(base), _linspace(call, start, end, steps))


def _end(value: Any, dtype: DType) -> Tensor:
    return ops.stop_gradient(cast(value, dtype)) if isinstance(value, Tensor) else full((), value, dtype)
