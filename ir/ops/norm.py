"""Normalisations."""

from typing import Annotated, Self

import attrs

from ir.op import OpIr
from ir.ops import check
from ir.schema import Default, Output
from ir.tensor import NewHandle, TensorIr

__all__ = ["BatchNormOpIr", "GroupNormOpIr", "LayerNormOpIr", "RmsNormOpIr"]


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
    """Brings the last axis to mean 0 and variance 1, then scales by ``gamma`` and shifts by ``beta``."""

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
    """``x / sqrt(mean(x * x) + epsilon) * gamma`` over the last axis."""

    x: TensorIr
    gamma: TensorIr | None
    epsilon: float
    out: Output

    @classmethod
    def create(cls, x: TensorIr, gamma: TensorIr | None, epsilon: float | None, new: NewHandle) -> Self:
        dtype = check.dtypes(cls, check.FLOATS, x=x)
        check.rank(cls, "x", x, 1, "[..., features]", or_more=True)
        check.optional(cls, "gamma", gamma, dtype, x.shape[-1:])
        if epsilon is None:  # As in PyTorch: the spacing of the compute type at 1.
            epsilon = 2.0**-52 if dtype.itemsize == 8 else 2.0**-23
        return cls(x, gamma, check.real(cls, "epsilon", epsilon, 0), check.like(x, new))


@attrs.frozen
class GroupNormOpIr(OpIr):
    """Brings each sample's groups of channels to mean 0 and variance 1, then scales and shifts each channel."""

    x: TensorIr
    gamma: TensorIr | None
    beta: TensorIr | None
    num_groups: int
    epsilon: Annotated[float, Default(1e-5)]
    out: Output

    @classmethod
    def create(
        cls, x: TensorIr, gamma: TensorIr | None, beta: TensorIr | None, num_groups: int, epsilon: float, new: NewHandle
    ) -> Self:
        dtype = check.dtypes(cls, check.FLOATS, x=x)
        check.rank(cls, "x", x, 2, "[batch, channels, ...]", or_more=True)
        num_groups = check.integer(cls, "num_groups", num_groups, 1)
        if x.shape[1] % num_groups:
            raise cls.invalid(f"x {x} has {x.shape[1]} channels, which num_groups={num_groups} does not divide")
        check.optional(cls, "gamma", gamma, dtype, x.shape[1:2])
        check.optional(cls, "beta", beta, dtype, x.shape[1:2])
        return cls(x, gamma, beta, num_groups, check.real(cls, "epsilon", epsilon, 0), check.like(x, new))
