"""Resolves the shapes of a model's inputs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ir import InvalidOpError
from ir.tensor import Shape, as_shape
from ir.text import printable

Declared = list[int | str | None]  # For each axis a size, the name of one, or nothing.


def bind_sizes(inputs: Sequence[Any], shapes: Mapping[str, Any]) -> dict[str, Shape]:
    """A shape for each tensor input. The shape given for one input binds its symbolic sizes for the others too."""
    if not isinstance(shapes, Mapping):
        raise InvalidOpError(f"shapes must be a dict from names to shapes or sizes, not {shapes!r}")
    declared = {info.name: _declared(info) for info in inputs}
    listing = ", ".join(_formatted(name, sizes) for name, sizes in declared.items()) or "no inputs"
    symbols = {size for sizes in declared.values() for size in sizes or () if isinstance(size, str)}
    given = {name: _checked(name, value) for name, value in shapes.items()}
    bound: dict[str, int] = {}
    for name in [name for name in given if name not in declared]:
        if name not in symbols:
            raise InvalidOpError(f"{name!r} names no input and no symbolic size; the model takes {listing}")
        if len(given[name]) != 1:
            raise InvalidOpError(f"{name!r} is one size, so it takes one number, not {given[name]}")
        (bound[name],) = given.pop(name)
    for name, shape in given.items():
        _match(name, declared[name], shape, bound)

    tensors = {info.name for info in inputs if info.type.HasField("tensor_type")}
    found, unbound = dict(given), []
    for name, sizes in declared.items():
        if name in given or name not in tensors:
            continue
        known = [bound.get(size, size) if isinstance(size, str) else size for size in sizes or ()]
        unbound += [f"the shape of {name!r}"] * (sizes is None)
        unbound += [repr(size) for size in known if isinstance(size, str)]
        unbound += [f"axis {axis} of {name!r}" for axis, size in enumerate(known) if size is None]
        found[name] = as_shape(size for size in known if isinstance(size, int))
    if unbound:
        raise InvalidOpError(
            f"these sizes are unbound: {', '.join(dict.fromkeys(unbound))}. The model takes {listing}; "
            "give an input's shape, or a symbolic size, with shapes= or --shape"
        )
    return found


def _declared(info: Any) -> Declared | None:
    if not info.type.tensor_type.HasField("shape"):
        return None
    return [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param.strip("?") or None
        for dim in info.type.tensor_type.shape.dim
    ]


def _formatted(name: str, sizes: Declared | None) -> str:
    inner = "..." if sizes is None else ",".join("?" if size is None else str(size) for size in sizes)
    return printable(f"{name}[{inner}]")


def _checked(name: str, value: Any) -> Shape:
    try:
        return as_shape(value.tolist() if isinstance(value, np.ndarray) else value)
    except InvalidOpError as error:
        raise InvalidOpError(f"{name!r}: {error}") from None


def _match(name: str, sizes: Declared | None, shape: Shape, bound: dict[str, int]) -> None:
    """Checks a given shape against the declared one, and binds the symbols in that."""
    if sizes is None:
        return
    mismatch = f"the shape {shape} does not fit the input {_formatted(name, sizes)}"
    if len(sizes) != len(shape):
        raise InvalidOpError(mismatch)
    for size, number in zip(sizes, shape, strict=True):
        if isinstance(size, int) and size != number:
            raise InvalidOpError(mismatch)
        if isinstance(size, str) and bound.setdefault(size, number) != number:
            raise InvalidOpError(f"{mismatch}: {size!r} is {bound[size]} already")
