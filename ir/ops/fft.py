"""Fourier transforms of real signals."""

from typing import Self

import attrs

from ir.op import OpIr
from ir.ops import check
from ir.schema import Output
from ir.tensor import NewHandle, TensorIr


def _flops(n: int, signals: int) -> int:
    return 5 * signals * n * int(n).bit_length() // 2


@attrs.frozen
class RfftOpIr(OpIr):
    """The first ``n // 2 + 1`` frequencies of ``signal``, which is cut or padded with zeros to ``n`` along ``dim``."""

    signal: TensorIr
    dim: int
    n: int
    re: Output
    im: Output

    @classmethod
    def create(cls, signal: TensorIr, dim: int, n: int | None, new: NewHandle) -> Self:
        dtype = check.dtypes(cls, check.FLOATS, signal=signal)
        dim = check.axis(cls, dim, signal)
        n = check.size(cls, "n", signal.shape[dim] if n is None else n, 1)
        shape = check.shape(cls, check.with_size(signal, dim, n // 2 + 1))
        return cls(signal, dim, n, TensorIr(new(), shape, dtype), TensorIr(new(), shape, dtype))

    @property
    def flops(self) -> int:
        return _flops(self.n, self.re.size // self.re.shape[self.dim])


@attrs.frozen
class IrfftOpIr(OpIr):
    """The real signal of length ``n`` with these frequencies."""

    re: TensorIr
    im: TensorIr
    dim: int
    n: int
    out: Output

    @classmethod
    def create(cls, re: TensorIr, im: TensorIr, dim: int, n: int | None, new: NewHandle) -> Self:
        dtype = check.dtypes(cls, check.FLOATS, re=re, im=im)
        check.exactly(cls, "im", im, dtype, re.shape)
        dim = check.axis(cls, dim, re)
        n = check.size(cls, "n", 2 * (re.shape[dim] - 1) if n is None else n, 1)
        shape = check.shape(cls, check.with_size(re, dim, n))
        return cls(re, im, dim, n, TensorIr(new(), shape, dtype))

    @property
    def flops(self) -> int:
        return _flops(self.n, self.out.size // self.n)
