"""Lets one function body serve an op's 1-, 2- and 3-D forms, each under its own name."""

import inspect
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")


def in_dimensions(template: Callable[Concatenate[int, P], R], name: str, *counts: int) -> list[Callable[P, R]]:
    """``template`` with its first argument fixed to each of ``counts``, which also fills the ``{}`` in ``name``."""
    return [_fixed(template, name.format(count), count) for count in counts]


def _fixed(template: Callable[Concatenate[int, P], R], name: str, count: int) -> Callable[P, R]:
    def function(*args: P.args, **kwargs: P.kwargs) -> R:
        return template(count, *args, **kwargs)

    signature = inspect.signature(template)
    described: Any = function
    described.__signature__ = signature.replace(parameters=list(signature.parameters.values())[1:])
    described.__name__ = described.__qualname__ = name
    described.__module__, described.__doc__ = template.__module__, template.__doc__
    return function
