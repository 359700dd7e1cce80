"""Matches a caller's arguments with a graph's inputs."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ir import Dim, Graph, InvalidOpError, TensorIr
from ir.dim import differ
from ir.text import printable
from ir.tree import Tree
from router.arrays import described, frozen_copy, literal_dtype
from router.errors import CaptureError
from router.listing import abridged
from router.tensor import Tensor


def bind_inputs(graph: Graph, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """An array or a tensor for each of the graph's inputs, in order, with the shape and dtype that it must have."""
    parameters = graph.parameters
    if len(args) > len(parameters.keys):
        raise CaptureError(f"{len(args)} arguments were given, but {_takes(graph)}")
    given: dict[Any, Any] = dict(zip(parameters.keys, args, strict=False))
    for name in kwargs:
        if name in given:
            raise CaptureError(f"the input {name!r} was given twice")
        if name not in graph.inputs and name not in parameters.keys:
            raise CaptureError(f"there is no input {name!r}: {_takes(graph)}")
    given |= kwargs

    names = list(graph.inputs)
    values: list[Any] = []
    for key, tree in zip(parameters.keys, parameters.children, strict=True):
        if key in given:
            _flatten(tree, given.pop(key), str(key), values)
            continue
        for _ in tree.paths():
            if (name := names[len(values)]) not in given and name not in graph.defaults:
                raise CaptureError(f"the input {name!r}, {graph.inputs[name]}, is missing")
            values.append(given.pop(name) if name in given else graph.defaults[name].numpy())
    if given:
        raise CaptureError(f"the input {next(iter(given))!r} was given twice")
    return [checked_input(name, graph.inputs[name], value) for name, value in zip(names, values, strict=True)]


def _takes(graph: Graph) -> str:
    listed = [f"{printable(name)}: {tensor}" for name, tensor in graph.inputs.items()]
    return f"the graph takes {abridged(listed, 12) or 'none'}"


def _flatten(tree: Tree, value: Any, path: str, leaves: list[Any]) -> None:
    if tree.kind == "leaf":
        if isinstance(value, Mapping):
            raise CaptureError(
                f"the input {path!r} must be an array, but is a {type(value).__name__}; "
                "to pass a dict's items as inputs, unpack it with **"
            )
        leaves.append(value)
        return
    if tree.kind == "none":
        if value is not None:
            raise CaptureError(f"the input {path!r} was None when the graph was captured, and must be None now")
        return
    if tree.kind == "dict":
        if not isinstance(value, Mapping) or value.keys() != set(tree.keys):
            found = f"has the keys {list(value)}" if isinstance(value, Mapping) else f"is a {type(value).__name__}"
            raise CaptureError(f"the input {path!r} must be a dict with the keys {list(tree.keys)}, but {found}")
        value = [value[key] for key in tree.keys]
    elif not isinstance(value, list | tuple) or len(value) != len(tree.keys):
        found = f"has {len(value)}" if isinstance(value, list | tuple) else f"is a {type(value).__name__}"
        raise CaptureError(f"the input {path!r} must be a {tree.kind} of {len(tree.keys)} items, but {found}")
    for key, child, item in zip(tree.keys, tree.children, value, strict=True):
        _flatten(child, item, f"{path}.{key}", leaves)


def checked_input(name: str, wanted: TensorIr, value: Any, role: str = "input") -> Any:
    """``value`` as a tensor or an array. Raises unless it has the shape and dtype of ``wanted``."""
    try:
        if isinstance(value, Tensor):
            shape, dtype = value.shape, value.dtype
        else:
            is_literal = literal_dtype(value, wanted.dtype)
            value, shape, dtype = described(frozen_copy(value, wanted.dtype) if is_literal else value)
    except InvalidOpError as error:
        raise CaptureError(f"the {role} {name!r} must be {wanted}, but {error}") from None
    fits = len(shape) == wanted.ndim and all(map(_may_be, shape, wanted.shape))
    if not fits or dtype is not wanted.dtype:
        advice = "convert it" if fits else "only a graph's named sizes can change, so capture it again"
        if len(shape) != wanted.ndim:
            advice = f"its rank must be {wanted.ndim}, not {len(shape)}"
        raise CaptureError(f"the {role} {name!r} must be {wanted}, but is {TensorIr(0, shape, dtype)}; {advice}")
    return value


def _may_be(size: int, wanted: int) -> bool:
    """A named size is checked when it is bound."""
    return type(wanted) is Dim or not differ(size, wanted)


def check_input_names(inputs: object, known: Collection[str], subject: str = "the graph takes") -> None:
    """Raises unless the ``inputs`` of a tool are None, or a dict whose keys are among ``known``."""
    if not isinstance(inputs, Mapping | None):
        raise CaptureError(f"inputs is a dict of arrays by name, with the keys {list(known)}")
    if unknown := [name for name in inputs or () if name not in known]:
        raise CaptureError(f"there is no input {unknown[0]!r}; {subject} {list(known) or 'none'}")


def check_stateless(caller: str, graph: Graph) -> None:
    if graph.state:
        names = abridged(map(repr, graph.state), 3)
        message = f"{caller} cannot keep this graph's state ({names}); use router.stateful(graph, client)"
        is_training = any(name.endswith("running_mean") for name in graph.state)
        raise CaptureError(message + ", or call module.eval() before the import" * is_training)
