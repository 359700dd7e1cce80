"""A family of ops has the same module name in each package that has kernels or rules for it."""

import importlib
import pkgutil

from ir import ops


def import_families(package: str, *others: str) -> None:
    """Imports each module of ``package`` that has a namesake in ``ir.ops``, and ``others``, which register rules."""
    families = {module.name for module in pkgutil.iter_modules(ops.__path__)}.union(others)
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
        if module.name in families:
            importlib.import_module(f"{package}.{module.name}")
