"""How to compute an op with simpler ones, for a runner that has no kernel for it. Each module registers a family's."""

from ir.decompose.table import DECOMPOSITIONS, decompose, decomposition, widened
from ir.families import import_families

import_families(__name__, "tensor")

__all__ = ["DECOMPOSITIONS", "decompose", "decomposition", "widened"]
