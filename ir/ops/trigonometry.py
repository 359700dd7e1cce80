"""Circular and hyperbolic functions, and their inverses."""

from ir.ops.elementwise import Binary, Unary


class TanOpIr(Unary):
    """The tangent."""


class AsinOpIr(Unary):
    """The inverse sine; NaN outside ``[-1, 1]``."""


class AcosOpIr(Unary):
    """The inverse cosine; NaN outside ``[-1, 1]``."""


class AtanOpIr(Unary):
    """The inverse tangent."""


class SinhOpIr(Unary):
    """The hyperbolic sine."""


class CoshOpIr(Unary):
    """The hyperbolic cosine."""


class AsinhOpIr(Unary):
    """The inverse hyperbolic sine."""


class AcoshOpIr(Unary):
    """The inverse hyperbolic cosine; NaN below 1."""


class AtanhOpIr(Unary):
    """The inverse hyperbolic tangent; NaN outside ``[-1, 1]``."""


class Atan2OpIr(Binary):
    """The angle, from -pi to pi, of the point whose y is ``lhs`` and whose x is ``rhs``."""


class HypotOpIr(Binary):
    """``sqrt(lhs ** 2 + rhs ** 2)``, without overflow or underflow in the squares."""
