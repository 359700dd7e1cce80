"""Activations."""

from typing import Annotated, Self

import attrs

from ir.op import OpIr
from ir.ops import check
from ir.ops.elementwise import Elementwise, NumericUnary, Unary
from ir.schema import Default, Output
from ir.tensor import NewHandle, Shape, TensorIr


class ReluOpIr(NumericUnary):
    """``maximum(x, 0)``; NaN propagates."""


class SigmoidOpIr(Unary):
    """``1 / (1 + exp(-x))``."""


class LogSigmoidOpIr(Unary):
    """The logarithm of ``sigmoid``, without its underflow."""


class SiluOpIr(Unary):
    """``x * sigmoid(x)``."""


@attrs.frozen
class LeakyReluOpIr(Elementwise):
    """``x`` where it is positive, else ``x * negative_slope``."""

    x: TensorIr
    negative_slope: Annotated[float, Default(0.01)]
    out: Output

    @classmethod
    def create(cls, x: TensorIr, negative_slope: float, new: NewHandle) -> Self:
        check.dtypes(cls, check.FLOATS, x=x)
        return cls(x, check.real(cls, "negative_slope", negative_slope), check.like(x, new))


@attrs.frozen
class PreluOpIr(OpIr):
    """``x`` where it is positive, else ``x * weight``. There is one weight, or one for each channel along axis 1."""

    x: TensorIr
    weight: TensorIr
    out: Output

    has_small_scratch = True

    @classmethod
    def create(cls, x: TensorIr, weight: TensorIr, new: NewHandle) -> Self:
        check.dtypes(cls, check.FLOATS, x=x, weight=weight)
        channels = x.shape[1] if x.ndim > 1 else 1
        if not check.broadcasts(weight.shape, (channels,)):
            raise cls.invalid(f"weight {weight} must have one element, or one for each channel (axis 1) of x {x}")
        return cls(x, weight, check.like(x, new))

    @property
    def slope_shape(self) -> Shape:
        """The shape in which ``weight`` broadcasts against ``x``."""
        return self.weight.shape + (1,) * (self.x.ndim - 2) if self.x.ndim > 1 else ()


@attrs.frozen
class HardSigmoidOpIr(Elementwise):
    """``x * alpha + beta``, clamped to ``[0, 1]``."""

    x: TensorIr
    alpha: Annotated[float, Default(1 / 6)]
    beta: Annotated[float, Default(0.5)]
    out: Output

    @classmethod
    def create(cls, x: TensorIr, alpha: float, beta: float, new: NewHandle) -> Self:
        check.dtypes(cls, check.FLOATS, x=x)
        return cls(x, check.real(cls, "alpha", alpha), check.real(cls, "beta", beta), check.like(x, new))


@attrs.frozen
class GeluOpIr(Elementwise):
    """``x`` times the normal distribution function of ``x``, or with ``approximate="tanh"`` the usual approximation."""

    x: TensorIr
    approximate: Annotated[str, Default("none")]
    out: Output

    @classmethod
    def create(cls, x: TensorIr, approximate: str, new: NewHandle) -> Self:
        check.dtypes(cls, check.FLOATS, x=x)
        return cls(x, check.choice(cls, "approximate", approximate, ("none", "tanh")), check.like(x, new))


@attrs.frozen
class SoftmaxFamily(OpIr):
    x: TensorIr
    dim: int
    out: Output

    @classmethod
    def create(cls, x: TensorIr, dim: int, new: NewHandle) -> Self:
        check.dtypes(cls, check.FLOATS, x=x)
        return cls(x, check.axis(cls, dim, x), check.like(x, new))


class SoftmaxOpIr(SoftmaxFamily):
    """``exp(x)``, scaled to sum to 1 along ``dim``."""


class LogSoftmaxOpIr(SoftmaxFamily):
    """The logarithm of ``softmax``, without its underflow."""
