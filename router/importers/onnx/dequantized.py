"""Finds the integers behind a ``DequantizeLinear``, so that the node that reads it can work on those."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from ir import DequantizeOpIr, PermuteOpIr, TransposeOpIr
from ir.dim import same, surely
from ir.ops.quantization import BYTES
from router import ops
from router.emit import emit
from router.importers.onnx.table import along, recorder
from router.shorthands import cast, reshape, wide
from router.tensor import Tensor, own_handle

_MAX_TERMS = 2**31 // 255**2  # A longer sum could wrap around in i32, where the floats that it stands for would not.


class Quantized(NamedTuple):
    """The operands of ``dequantize``. The scale and the zero point have no axes, or as many as ``steps``."""

    steps: Tensor
    scale: Tensor
    zero: Tensor | None

    @property
    def varying(self) -> list[Tensor]:
        return [parameter for parameter in (self.scale, self.zero) if parameter is not None and parameter.ndim]

    def is_uniform(self, *axes: int) -> bool:
        """Whether the scale and the zero point are the same all along these axes."""
        return all(same(parameter.shape[axis], 1) for parameter in self.varying for axis in axes)

    def each(self, function: Callable[[Tensor], Tensor]) -> "Quantized":
        """With ``function`` applied to each part that has axes."""
        parts: list[Any] = [function(part) if part is not None and part.ndim else part for part in self]
        return Quantized(*parts)


def source_of(x: Tensor) -> Quantized | None:
    """The bytes that ``x`` is dequantised from, if it is, perhaps with a transpose after that."""
    op = recorder().maker_of(own_handle(x))
    if isinstance(op, PermuteOpIr | TransposeOpIr):
        source = source_of(*recorder().tensors_for(op.inputs))
        return source and source.each(lambda part: emit(type(op), (part,), *op.attributes.values())[0])
    if not isinstance(op, DequantizeOpIr) or op.x.dtype not in BYTES:
        return None
    steps, scale, *zero = recorder().tensors_for(op.inputs)
    source = Quantized(steps, scale, zero[0] if zero else None)
    return source.each(lambda part: reshape(part, (1,) * (x.ndim - part.ndim) + part.shape))


def _scaled(sums: Tensor, scale: Tensor) -> Tensor:
    return cast(sums, scale.dtype) * scale


def as_integer_matmul(lhs: Tensor, rhs: Tensor) -> Tensor | None:
    """``lhs @ rhs``, if both are dequantised, with scales that can be taken out of the sums."""
    if min(lhs.ndim, rhs.ndim) < 2 or lhs.dtype is not rhs.dtype or not surely(lhs.shape[-1] <= _MAX_TERMS):
        return None
    if not ((a := source_of(lhs)) and (b := source_of(rhs)) and a.is_uniform(-1) and b.is_uniform(-2)):
        return None
    return cast(_scaled(ops.integer_matmul(a.steps, b.steps, a.zero, b.zero), wide(a.scale) * wide(b.scale)), lhs.dtype)


def as_integer_conv(x: Tensor, weight: Tensor, bias: Tensor | None, **options: Any) -> Tensor | None:
    """The convolution, on the same terms. A bias that does not fit is left for the float op to refuse."""
    if x.dtype is not weight.dtype or not surely(math.prod(weight.shape[1:]) <= _MAX_TERMS):
        return None
    if bias is not None and not (bias.dtype is x.dtype and same(bias.shape, weight.shape[:1])):
        return None
    if not (
        (a := source_of(x)) and (b := source_of(weight)) and not a.varying and b.is_uniform(*range(1, weight.ndim))
    ):
        return None
    sums = ops.integer_conv(a.steps, b.steps, a.zero, b.each(ops.flatten).zero, **options)
    y = _scaled(sums, wide(a.scale) * along(wide(b.scale), 1, x.ndim))
    return cast(y if bias is None else y + along(wide(bias), 1, x.ndim), x.dtype)


def selected_first(x: Tensor, axis: int, select: Callable[[Tensor], Tensor]) -> Tensor | None:
    """``select(x)``, which picks along ``axis``, with only what it picks dequantised, and not a whole table."""
    source = source_of(x)
    if source is None or not all(same(parameter.shape[axis], x.shape[axis]) for parameter in source.varying):
        return None
    return ops.dequantize(*source.each(select))
