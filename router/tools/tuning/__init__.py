"""Chooses a graph's routes by measurement."""

from router.tools.tuning.result import Tuning
from router.tools.tuning.search import tune

__all__ = ["Tuning", "tune"]
