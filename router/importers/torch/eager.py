"""Turns one eager ATen call into our ops, with the importer's rules."""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import torch

from ir import Graph
from router.importers.rules import Refusal


@attrs.frozen
class Part:
    """Our ops for a call, or for one element of a ``_foreach`` call. Equal calls share one ``graph``.

    Attributes:
        operands: The tensor that each of the graph's inputs stands for, as its position in ``operands_of`` the call.
            Operands that the ops do not read are left out.
        data: For each input after those, the position of a result that is taken as data, such as a dropout mask.
        results: The position of the result that each of the graph's outputs stands for. Some may be left out.
    """

    graph: Graph
    operands: tuple[int, ...]
    data: tuple[int, ...]
    results: tuple[int, ...]


def operands_of(args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[torch.Tensor]:
    """The tensors among a call's arguments, in order."""
    values = (
        one for value in (*args, *kwargs.values()) for one in (value if type(value) in (list, tuple) else [value])
    )
    return [value for value in values if isinstance(value, torch.Tensor)]


def lower_call(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], results: Sequence[Any]) -> list[Part]:
    """Our ops for a call that PyTorch has just run. It reads the tensors' shapes and dtypes, and never their values.

    Args:
        results: What the call returned, flat, with None for an absent result; then each other tensor that it wrote to.

    Raises:
        Refusal: There is no rule for the op, or for these arguments.
    """
    raise Refusal("unknown op")
