"""How to compute an op with simpler ones, for a runner that has no kernel for it. Each module registers a family's."""

from ir.decompose import activation, attention, conv, embedding, linear, norm, pool, tensor, training  # noqa: F401
from ir.decompose.table import DECOMPOSITIONS, decompose, decomposition, widened

__all__ = ["DECOMPOSITIONS", "decompose", "decomposition", "widened"]
