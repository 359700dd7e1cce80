"""Imports an optional dependency when it is first needed."""

import importlib
from typing import Any

from ir.errors import MissingDependencyError


def require(module: str, extra: str | None = None) -> Any:
    """The module, or an error that says how to install ``extra``, which by default has the module's name."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        command = f'pip install ".[{extra or module.partition(".")[0]}]"'
        raise MissingDependencyError(
            f"{module} cannot be imported ({error}); to install it, run {command} in your clone of opstream"
        ) from error
