"""How to do an op with simpler ones, for a runner that has no kernel for it. No rule leads back to its own op."""

from ir.decompose import activation, attention, conv, embedding, linear, norm, pool, tensor, training  # noqa: F401
from ir.decompose.table import RULES, decompose, widened

DECOMPOSED = frozenset(op_class.name for op_class in RULES)

__all__ = ["DECOMPOSED", "decompose", "widened"]
