"""Resolves the shapes of a model's inputs."""

import bisect
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ir import Dim, InvalidOpError, OpIr, Spec
from ir.dim import bounds, described, dims_in, evaluate, possibly, same, surely
from ir.ops.conv import Conv
from ir.ops.pool import AvgPool, MaxPool
from ir.tensor import Shape
from ir.text import printable
from ir.tree import unique_name

Declared = list[int | str | None]  # For each axis a size, the name of one, or nothing.


def bind_sizes(inputs: Sequence[Any], shapes: Mapping[str, Any], noted: Mapping[str, int]) -> dict[str, Shape]:
    """A shape for each tensor input. The shape given for one input binds its symbolic sizes for the others too.

    Args:
        noted: The ranges and expressions that some symbolic sizes stand for.
    """
    if not isinstance(shapes, Mapping):
        raise InvalidOpError(f"shapes must be a dict from names to shapes or sizes, not {shapes!r}")
    declared = {info.name: _declared(info) for info in inputs}
    listing = ", ".join(_formatted(name, sizes) for name, sizes in declared.items()) or "no inputs"
    symbols = [size for sizes in declared.values() for size in sizes or () if isinstance(size, str)]
    ranged = dims_in(*noted.values())
    symbols += ranged
    given = {name: _checked(name, value) for name, value in shapes.items()}
    bound: dict[str, int] = {}
    for name in [name for name in given if name not in declared]:
        matches = [name] if name in symbols else [symbol for symbol in symbols if _identifier(symbol) == name]
        if not matches:
            raise InvalidOpError(f"{name!r} names no input and no symbolic size; the model takes {listing}")
        if len(given[name]) != 1:
            raise InvalidOpError(f"{name!r} is one size, so it takes one number, not {given[name]}")
        (bound[matches[0]],) = given.pop(name)
    for name, shape in given.items():
        _match(name, declared[name], shape, bound)

    rest = {info.name: declared[info.name] for info in inputs if info.type.HasField("tensor_type")}
    rest = {name: sizes for name, sizes in rest.items() if name not in given}
    if unranked := [repr(name) for name, sizes in rest.items() if sizes is None]:
        raise InvalidOpError(
            f"the model does not say how many axes these inputs have: {', '.join(unranked)}. It takes {listing}; "
            "give their shapes with shapes= or --shape"
        )
    for name, dim in ranged.items():
        if name in bound and not (surely(bound[name] >= dim.min) and surely(bound[name] <= bounds(dim)[1])):
            raise InvalidOpError(f"{name!r} cannot be {bound[name]}: the model was exported for {described(dim)}")
    dims: dict[str, int] = {**ranged, **dims_in(*given.values(), *bound.values())}
    bound = {text: evaluate(size, bound) for text, size in noted.items()} | bound

    def new_dim(name: str) -> int:
        name = unique_name(_identifier(name), {*symbols, *dims})
        return dims.setdefault(name, Dim(name))

    for symbol in symbols:
        if symbol not in bound:
            is_name = symbol == _identifier(symbol)
            bound[symbol] = dims.setdefault(symbol, Dim(symbol)) if is_name else new_dim(symbol)
    for name, sizes in rest.items():
        given[name] = tuple(
            new_dim(f"{name}_{axis}") if size is None else bound[size] if isinstance(size, str) else size
            for axis, size in enumerate(sizes or ())
        )
    return given


def narrowed(shapes: Mapping[str, Shape], ops: Sequence[OpIr]) -> dict[str, Shape]:
    """``shapes``, without the values of their named sizes that are too small for a convolution or a pool."""
    dims = dims_in(*shapes.values())
    for size in (size for op in ops if isinstance(op, Conv | AvgPool | MaxPool) for size in op.outputs[0].shape[2:]):
        if len(names := list(dims_in(size))) == 1 and names[0] in dims:
            dims[names[0]] = _narrowed(dims[names[0]], size)
    return {name: tuple(evaluate(size, dims) for size in shape) for name, shape in shapes.items()}


def _narrowed(dim: Dim, positions: int) -> Dim:
    def may_fit(most: int) -> bool:
        return possibly(evaluate(positions, {dim.name: Dim(dim.name, dim.min, most)}) > 0)

    return Dim(dim.name, bisect.bisect(range(bounds(dim)[1]), False, dim.min, key=may_fit), dim.max)


def _identifier(text: str) -> str:
    """``past + 1`` becomes ``past_1``. Exporters' sums are not to be relied on, so it is a size of its own."""
    name = text if text.isascii() and text.isidentifier() else re.sub("[^A-Za-z0-9]+", "_", text).strip("_")
    return name if name.isidentifier() else f"size_{name}".rstrip("_")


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
        return Spec(value.tolist() if isinstance(value, np.ndarray) else value).shape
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
        if isinstance(size, int) and not same(size, number):
            raise InvalidOpError(mismatch)
        if isinstance(size, str) and not same(bound.setdefault(size, number), number):
            raise InvalidOpError(f"{mismatch}: {size!r} is {bound[size]} already")
