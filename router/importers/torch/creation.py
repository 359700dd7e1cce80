"""Ops that fill a tensor: with a number, with a copy, with a range or with a window."""

from typing import Any

from ir import DType
from ir.dim import dims_in, maximum
from router import ops
from router.importers.rules import Refusal
from router.importers.torch.table import Call, arange, cast, folded, full, rule
from router.shorthands import expand
from router.tensor import Tensor

_ENDS = ("Tensor_Tensor", "Tensor_Scalar", "Scalar_Tensor")


@rule("copy fill full full_like")
def _copy(call: Call, target: Any, source: Any, *_: Any) -> Tensor:
    return expand(source, call.shape) if isinstance(source, Tensor) else full(call.shape, source, call.dtype)


@rule("empty_like empty empty_strided empty_permuted zero")
def _zeros(call: Call, *_: Any) -> Tensor:
    return full(call.shape, 0, call.dtype)


@rule("scalar_tensor")
def _scalar(call: Call, value: Any, *_: Any) -> Tensor:
    return _copy(call, None, value)


@rule("arange.start_step")
def _arange(call: Call, start: float, end: float, step: float, *_: Any) -> Tensor:
    return arange(start, end, step, call.dtype)


@rule("linspace.default logspace.default hann_window hamming_window blackman_window")
def _computed_by_pytorch(call: Call, *arguments: Any) -> Any:
    """Factories whose decompositions are missing, or round integers otherwise than their kernels."""
    if dims_in(arguments):
        raise Refusal("it is not imported for named sizes; compute it outside the model, and pass it as an input")
    return folded(call.op(*arguments[:-4], dtype=call.first.dtype))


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
