"""Normalisations."""

from typing import Annotated, Self

import attrs

from ir.dim import differ, surely
from ir.op import OpIr
from ir.ops import check
from ir.options import Sizes
from ir.schema import Default, Output
from ir.tensor import NewHandle, Shape, TensorIr


@attrs.frozen
class BatchNormOpIr(OpIr):
    """``(x - mean) / sqrt(variance + epsilon) * gamma + beta`` for each channel, with the statistics given."""

    x: TensorIr
    gamma: TensorIr
    beta: TensorIr
    mean: TensorIr
    variance: TensorIr
    epsilon: Annotated[float, Default(1e-5)]
    out: Output

    @classmethod
    def create(
        cls,
        x: TensorIr,
        gamma: TensorIr,
        beta: TensorIr,
        mean: TensorIr,
        variance: TensorIr,
        epsilon: float,
        new: NewHandle,
    ) -> Self:
        dtype = check.dtypes(cls, check.FLOATS, x=x)
        check.rank(cls, "x", x, 2, "[batch, channels, ...]", or_more=True)
        for name, tensor in (("gamma", gamma), ("beta", beta), ("mean", mean), ("variance", variance)):
            check.exactly(cls, name, tensor, dtype, x.shape[1:2])
        return cls(x, gamma, beta, mean, variance, check.real(cls, "epsilon", epsilon, 0), check.like(x, new))


@attrs.frozen
class LayerNormOpIr(OpIr):
    """Normalises the last axis to mean 0 and variance 1, then scales by ``gamma`` and shifts by ``beta``."""

    x: TensorIr
    gamma: TensorIr
    beta: TensorIr | None
    epsilon: Annotated[float, Default(1e-5)]
    out: Output

    @classmethod
    def create(cls, x: TensorIr, gamma: TensorIr, beta: TensorIr | None, epsilon: float, new: NewHandle) -> Self:
        dtype = check.dtypes(cls, check.FLOATS, x=x)
        check.rank(cls, "x", x, 1, "[..., features]", or_more=True)
        check.exactly(cls, "gamma", gamma, dtype, x.shape[-1:])
        check.optional(cls, "beta", beta, dtype, x.shape[-1:])
        return cls(x, gamma, beta, check.real(cls, "epsilon", epsilon, 0), check.like(x, new))


@attrs.frozen
class RmsNormOpIr(OpIr):
    """``x / sqrt(mean(x * x) + eps) * weight``, over the last axes, whose sizes are ``normalized_shape``."""

    x: TensorIr
    weight: TensorIr | None
    normalized_shape: Shape
    eps: float
    out: Output

    @classmethod
    def create(
        cls, x: TensorIr, weight: TensorIr | None, normalized_shape: Sizes, eps: float | None, new: NewHandle
    ) -> Self:
        dtype = check.dtypes(cls, check.FLOATS, x=x)
        sizes = check.shape(cls, normalized_shape)
        if not sizes or differ(x.shape[-len(sizes) :], sizes):
            raise cls.invalid(f"normalized_shape {list(sizes)} must be the last sizes of x {x}")
        check.optional(cls, "weight", weight, dtype, sizes)
        if eps is None:  # As in PyTorch: the machine epsilon of the compute type.
            eps = 2.0**-52 if dtype.itemsize == 8 else 2.0**-23
        return cls(x, weight, sizes, check.real(cls, "eps", eps, 0), check.like(x, new))

    @property
    def axes(self) -> Shape:
        return tuple(range(self.x.ndim - len(self.normalized_shape), self.x.ndim))


@attrs.frozen
class GroupNormOpIr(OpIr):
    """Normalises each sample's groups of channels, then scales and shifts each channel."""

    x: TensorIr
    weight: TensorIr | None
    bias: TensorIr | None
    num_groups: int
    eps: Annotated[float, Default(1e-5)]
    out: Output

    @classmethod
    def create(
        cls, x: TensorIr, weight: TensorIr | None, bias: TensorIr | None, num_groups: int, eps: float, new: NewHandle
    ) -> Self:
        dtype = check.dtypes(cls, check.FLOATS, x=x)
        check.rank(cls, "x", x, 2, "[batch, channels, ...]", or_more=True)
        num_groups = check.integer(cls, "num_groups", num_groups, 1)
        if surely(x.shape[1] % num_groups != 0):
            raise cls.invalid(f"x {x} has {x.shape[1]} channels, which num_groups={num_groups} does not divide")
        check.optional(cls, "weight", weight, dtype, x.shape[1:2])
        check.optional(cls, "bias", bias, dtype, x.shape[1:2])
        return cls(x, weight, bias, num_groups, check.real(cls, "eps", eps, 0), check.like(x, new))
