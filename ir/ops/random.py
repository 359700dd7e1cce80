"""Random numbers, as a fixed function of a seed and a position. docs/ops.md defines it; it must never change."""

from typing import Annotated, Self

import attrs

from ir.dim import surely
from ir.dtype import DType, DTypeLike
from ir.op import OpIr
from ir.ops import check
from ir.options import Sizes
from ir.schema import Default, Output
from ir.tensor import NewHandle, Shape, TensorIr

INCREMENT = 0x9E3779B97F4A7C15
MIX_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))
"""SplitMix64's finaliser: each round is ``z = (z ^ (z >> shift)) * factor``."""

UNIFORM_BITS = {DType.F64: 53, DType.F32: 24, DType.F16: 11, DType.BF16: 8}


def _check_seed(op: check.Op, seed: TensorIr) -> None:
    check.dtypes(op, frozenset({DType.I64}), seed=seed)
    if surely(seed.size != 1):
        raise op.invalid(f"seed {seed} must have one element")


class Random(OpIr):
    """An op that hashes a 64-bit counter for each element of its output."""

    @property
    def scratch_bytes(self) -> int:
        return 64 * self.outputs[0].size


@attrs.frozen
class RandomTensor(Random):
    seed: TensorIr
    shape: Shape
    dtype: Annotated[DType, Default(DType.F32)]
    out: Output

    @classmethod
    def create(cls, seed: TensorIr, shape: Sizes, dtype: DTypeLike, new: NewHandle) -> Self:
        _check_seed(cls, seed)
        sizes, found = check.shape(cls, shape), check.dtype(cls, "dtype", dtype, check.FLOATS)
        return cls(seed, sizes, found, TensorIr(new(), sizes, found))


class UniformOpIr(RandomTensor):
    """Numbers spread evenly over ``[0, 1)``."""


class NormalOpIr(RandomTensor):
    """Normally distributed numbers, with mean 0 and variance 1."""


@attrs.frozen
class DropoutOpIr(Random):
    """Sets each element to 0 with probability ``rate``, and divides the others by ``1 - rate``."""

    x: TensorIr
    seed: TensorIr
    rate: float
    out: Output

    @classmethod
    def create(cls, x: TensorIr, seed: TensorIr, rate: float, new: NewHandle) -> Self:
        check.dtypes(cls, check.FLOATS, x=x)
        _check_seed(cls, seed)
        if (rate := check.real(cls, "rate", rate, 0)) > 1:
            raise cls.invalid(f"rate must be at most 1, not {rate}")
        return cls(x, seed, rate, check.like(x, new))
