"""Ops on the bits of integers, in two's complement. A bool is one bit."""

from ir.ops import check
from ir.ops.elementwise import Binary, Unary


class Bitwise(Binary):
    accepts = check.INTEGERS | check.BOOLS


class Shift(Binary):
    accepts = check.INTEGERS

    @property
    def width(self) -> int:
        """The number of bits in an element."""
        return 8 * self.out.dtype.itemsize


class BitwiseAndOpIr(Bitwise):
    """The bits that are set in both."""


class BitwiseOrOpIr(Bitwise):
    """The bits that are set in either."""


class BitwiseXorOpIr(Bitwise):
    """The bits that are set in exactly one."""


class BitwiseNotOpIr(Unary):
    """Each bit inverted."""

    accepts = Bitwise.accepts


class BitwiseLeftShiftOpIr(Shift):
    """``lhs << rhs``. A count that is negative, or at least the dtype's width, gives 0."""


class BitwiseRightShiftOpIr(Shift):
    """``lhs >> rhs``, keeping the sign. A count that is negative, or at least the dtype's width, gives 0 or -1."""
