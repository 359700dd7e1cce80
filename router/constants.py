"""Replaces a graph's weights."""

import difflib
from collections.abc import Mapping
from typing import Any

import attrs

from ir import Constant, Graph, InvalidOpError
from router.arguments import checked_input
from router.arrays import frozen_copy
from router.tensor import HeldTensor, Tensor


def with_constants(graph: Graph, values: Mapping[str, Any]) -> Graph:
    """``graph``, with tensors or arrays in place of the constants of these names.

    Replayed inside ``grad`` with the tensors that are being differentiated, it yields gradients for a model's weights.
    A recording loses its ``stored`` values, but keeps ``expected``, which ``check`` then holds the new weights to.
    """
    if not isinstance(graph, Graph) or not isinstance(values, Mapping):
        raise InvalidOpError("with_constants takes a Graph, and a dict of tensors or arrays by name")
    constants = dict(graph.constants)
    for name, value in values.items():
        if name not in constants:
            near = difflib.get_close_matches(str(name), constants, 1)
            raise InvalidOpError(f"the graph has no constant {name!r}{f'; did you mean {near[0]!r}?' if near else ''}")
        handle = constants[name].ir
        value = checked_input(name, handle, value, "constant")
        constants[name] = Constant(handle, HeldTensor(value) if isinstance(value, Tensor) else frozen_copy(value))
    return attrs.evolve(graph, constants=constants, stored={})
