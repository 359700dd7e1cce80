"""Lets one function body serve an op's 1-, 2- and 3-D forms, each under its own name."""

import inspect
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")


def in_dimensions(template: Callable[Concatenate[str, P], R], name: str, *ranks: int) -> list[Callable[P, R]]:
    """A function for each rank, which fills the ``{}`` in ``name``. It passes its name to ``template`` first."""
    return [_named(template, name.format(rank)) for rank in ranks]


def _named(template: Callable[Concatenate[str, P], R], name: str) -> Callable[P, R]:
    def function(*args: P.args, **kwargs: P.kwargs) -> R:
        return template(name, *args, **kwargs)

    signature = inspect.signature(template)
    described: Any = function
    described.__signature__ = signature.replace(parameters=list(signature.parameters.values())[1:])
    described.__name__ = described.__qualname__ = name
    described.__module__, described.__doc__ = template.__module__, template.__doc__
    return function
