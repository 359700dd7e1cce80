"""Ops that only training needs."""

from typing import Annotated, Self

import attrs

from ir.dim import surely
from ir.op import OpIr
from ir.ops import check
from ir.ops.shape import Reshaping
from ir.schema import Default, Output
from ir.tensor import NewHandle, TensorIr


@attrs.frozen
class CrossEntropyOpIr(OpIr):
    """The loss of logits ``[batch, classes, ...]`` or ``[classes]`` against class indices or probabilities."""

    x: TensorIr
    target: TensorIr
    weight: TensorIr | None
    ignore_index: Annotated[int, Default(-100)]
    reduction: Annotated[str, Default("mean")]
    label_smoothing: Annotated[float, Default(0.0)]
    out: Output

    @classmethod
    def create(
        cls,
        x: TensorIr,
        target: TensorIr,
        weight: TensorIr | None,
        ignore_index: int,
        reduction: str,
        label_smoothing: float,
        new: NewHandle,
    ) -> Self:
        dtype = check.dtypes(cls, check.FLOATS, x=x)
        check.rank(cls, "x", x, 1, "[batch, classes, ...] or [classes]", or_more=True)
        axis = min(1, x.ndim - 1)
        if surely(x.shape[axis] == 0):
            raise cls.invalid(f"x {x} has no classes")
        samples = x.shape[:axis] + x.shape[axis + 1 :]
        if check.dtypes(cls, check.NUMBERS, target=target).is_float:
            check.exactly(cls, "target", target, dtype, x.shape)
        else:
            check.exactly(cls, "target", target, target.dtype, samples)
        check.optional(cls, "weight", weight, dtype, (x.shape[axis],))
        ignore_index = check.integer(cls, "ignore_index", ignore_index)
        reduction = check.choice(cls, "reduction", reduction, ("mean", "sum", "none"))
        if (label_smoothing := check.real(cls, "label_smoothing", label_smoothing, 0)) > 1:
            raise cls.invalid(f"label_smoothing must be at most 1, not {label_smoothing}")
        out = TensorIr(new(), samples if reduction == "none" else (), dtype)
        return cls(x, target, weight, ignore_index, reduction, label_smoothing, out)

    @property
    def class_axis(self) -> int:
        return min(1, self.x.ndim - 1)


@attrs.frozen
class StopGradientOpIr(Reshaping):
    """``x`` itself, which gradients treat as a constant."""

    x: TensorIr
    out: Output

    @classmethod
    def create(cls, x: TensorIr, new: NewHandle) -> Self:
        check.dtypes(cls, check.ANY, x=x)
        return cls(x, check.like(x, new))
