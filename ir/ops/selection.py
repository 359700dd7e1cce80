"""Sizes that depend on data, and the ops that select elements by their values."""

from typing import Self

import attrs

from ir.dim import surely
from ir.dtype import DType
from ir.op import OpIr
from ir.ops import check
from ir.schema import Output
from ir.tensor import NewHandle, TensorIr


@attrs.frozen
class AsSizeOpIr(OpIr):
    """The one element of ``x``, which must equal ``size``. If ``size`` is a new name, this gives it its value."""

    x: TensorIr
    size: int
    out: Output

    @classmethod
    def create(cls, x: TensorIr, size: int, new: NewHandle) -> Self:
        check.dtypes(cls, check.INTEGERS, x=x)
        if surely(x.size != 1):
            raise cls.invalid(f"x {x} must have one element")
        return cls(x, check.size(cls, "size", size, 0), TensorIr(new(), (), DType.I64))


@attrs.frozen
class NonzeroOpIr(OpIr):
    """A row of indices for each element that is not zero, in row-major order. There must be ``size`` of them."""

    x: TensorIr
    size: int
    out: Output

    @classmethod
    def create(cls, x: TensorIr, size: int, new: NewHandle) -> Self:
        check.dtypes(cls, check.ANY, x=x)
        size = check.size(cls, "size", size, 0)
        if surely(size > x.size):
            raise cls.invalid(f"size {size} is more than the elements of x {x}")
        return cls(x, size, TensorIr(new(), check.shape(cls, (size, x.ndim)), DType.I64))

    @property
    def scratch_bytes(self) -> int:
        return 48 * self.x.size + 2 * self.out.nbytes


@attrs.frozen
class NmsMaskOpIr(OpIr):
    """Which ``candidates`` are kept, going through the boxes in order: those that overlap no kept box too much."""

    boxes: TensorIr
    candidates: TensorIr
    iou_threshold: float
    limit: int
    out: Output

    @classmethod
    def create(cls, boxes: TensorIr, candidates: TensorIr, iou_threshold: float, limit: int, new: NewHandle) -> Self:
        check.dtypes(cls, check.FLOATS, boxes=boxes)
        check.rank(cls, "boxes", boxes, 2, "[..., boxes, 4]", or_more=True)
        check.exactly(cls, "boxes", boxes, boxes.dtype, (*boxes.shape[:-1], 4))
        check.exactly(cls, "candidates", candidates, DType.BOOL, boxes.shape[:-1])
        if (iou_threshold := check.real(cls, "iou_threshold", iou_threshold, 0)) > 1:
            raise cls.invalid(f"iou_threshold must be at most 1, not {iou_threshold}")
        return cls(boxes, candidates, iou_threshold, check.size(cls, "limit", limit, 0), check.like(candidates, new))

    @property
    def flops(self) -> int:
        """At worst: each kept box is compared with those after it."""
        return 6 * self.candidates.size * self.limit
