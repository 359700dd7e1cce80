"""Gives a graph's named sizes their values."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import attrs
import numpy as np

from ir.dim import (
    RELATIONS,
    Condition,
    Dim,
    bounds,
    described,
    differ,
    dims_in,
    evaluate,
    expressions_in,
    possibly,
    surely,
)
from ir.errors import CaptureError, InvalidOpError
from ir.graph_data import Constant, GraphData, all_dims
from ir.op import OpIr, schema_of, stamp
from ir.origin import Origin
from ir.readings import readings
from ir.tensor import Shape, TensorIr, as_shape
from ir.text import printable
from ir.unknown import Unknown

G = TypeVar("G", bound=GraphData)


class SharedConstants(dict[str, Constant]):
    """The constants of a bound graph, which its other sizes have too. A client uploads them once for all."""


def sizes_from(
    graph: GraphData, shapes: Mapping[str, Shape], require: Callable[[Any], None] = lambda condition: None
) -> dict[str, int]:
    """The value of each named size, given a shape of the right rank for each input.

    Those shapes may have named sizes of their own. ``require`` then gets each comparison that must hold.
    """
    sizes: dict[str, int] = {}
    sources: dict[str, str] = {}

    def source(key: str) -> str:
        return f"the input {sources[key]!r} has {key}={sizes[key]}"

    for dim, name, axis, times, rest in readings(graph.inputs):
        sources[key := dim.name] = name
        sizes[key] = (shapes[name][axis] - _input_size(rest, sizes)) // times
        if not all(map(possibly, _in_range(dim, sizes[key]))):
            raise CaptureError(f"{source(key)}, but the graph takes {described(dim)}{_first_use(graph, name)}")
    for name, tensor in graph.inputs.items():
        for axis, (size, given) in enumerate(zip(tensor.shape, shapes[name], strict=True)):
            if not possibly(agreement := given == _input_size(size, sizes)):
                reasons = " and ".join(map(source, dims_in(size)))
                raise CaptureError(
                    f"the input {name!r} has {given} along axis {axis}, which must be {size}, "
                    f"but {reasons}{_first_use(graph, name)}"
                )
            require(agreement)
    return sizes


def _input_size(size: int, sizes: Mapping[str, int]) -> int:
    try:
        return evaluate(size, sizes)
    except (InvalidOpError, ZeroDivisionError) as error:
        raise CaptureError(f"{_listed(sizes, size)} does not suit an input with a size of {size}: {error}") from None


def _in_range(dim: Dim, size: int) -> list[Any]:
    low, high = bounds(dim)
    return [size >= low, dim.max is None or size <= high]


def _first_use(graph: GraphData, name: str) -> str:
    handle = graph.inputs[name].id
    op = next((op for op in graph.ops if any(tensor.id == handle for tensor in op.inputs)), None)
    return f"; that input goes to {printable(op.name)}{_at(op.origin)}" if op else ""


def _at(origin: Origin | None) -> str:
    return f" at {printable(origin.place or origin.scope)}" if origin and (origin.place or origin.scope) else ""


def _listed(sizes: Mapping[str, int], subject: object) -> str:
    """The sizes that ``subject`` depends on."""
    names = [name for name in dims_in(subject) if name in sizes] or list(sizes)
    return ", ".join(f"{name}={sizes[name]}" for name in names)


def bound(graph: G, sizes: Mapping[str, Any]) -> G:
    """``graph`` with numbers, or other sizes, in place of some named sizes. Its handles and constants stay."""
    dims = all_dims(graph)
    binder = Binder({name: _checked(dims, name, size) for name, size in sizes.items()})
    ranges = [limit for name, size in binder.sizes.items() for limit in _in_range(dims[name], size)]
    conditions = [one for one in (*ranges, *map(binder.condition, graph.conditions)) if not surely(one)]
    inputs = {name: binder.input(tensor) for name, tensor in graph.inputs.items()}
    ops = [binder.op(index, op) for index, op in enumerate(graph.ops)]
    outputs = {name: binder.substituted(tensor) for name, tensor in graph.outputs.items()}
    state = {name: binder.substituted(tensor) for name, tensor in graph.state.items()}
    constants = SharedConstants(graph.constants)
    return attrs.evolve(
        graph, ops=ops, inputs=inputs, outputs=outputs, state=state, constants=constants, conditions=tuple(conditions)
    )


def _checked(dims: Mapping[str, Dim], name: str, size: object) -> int:
    if name not in dims:
        raise CaptureError(f"the graph has no size named {name!r}; it has {', '.join(dims) or 'none'}")
    if isinstance(size, bool) or not isinstance(size, int | np.integer | Dim):
        raise CaptureError(f"the size {name} must be a whole number, not {size!r}")
    number = size if type(size) is Dim else int(size)
    if not all(map(possibly, _in_range(dims[name], number))):
        raise CaptureError(f"{name}={number} is out of range: the graph takes {described(dims[name])}")
    return number


class Binder:
    """Runs each op's ``create`` again, so every check that a named size left open is made, as it would be live."""

    def __init__(self, sizes: Mapping[str, int]) -> None:
        self.sizes = sizes
        self._tensors: dict[int, TensorIr] = {}
        self._shapes: dict[Shape, Shape] = {}
        self._values: dict[Dim, int] = {}

    def substituted(self, value: Any) -> Any:
        kind = type(value)
        if kind is TensorIr:
            return self._tensors.get(value.id) or self._resized(value)
        if kind is Dim:
            if value not in self._values:
                self._values[value] = evaluate(value, self.sizes)
            return self._values[value]
        if kind is tuple:
            return tuple([item if type(item) is int else self.substituted(item) for item in value])
        if hasattr(kind, "__attrs_attrs__") and expressions_in([value]):
            return kind(*map(self.substituted, attrs.astuple(value, recurse=False)))
        return value

    def input(self, tensor: TensorIr) -> TensorIr:
        try:
            return self._resized(tensor)
        except (InvalidOpError, ZeroDivisionError) as error:
            raise CaptureError(f"{_listed(self.sizes, tensor)} does not suit an input {tensor}: {error}") from None

    def condition(self, condition: Condition) -> Any:
        subject = printable(condition.subject) or "the graph"
        problem = f"{subject}{_at(condition.origin)}, which needs {condition}"
        try:
            answer = RELATIONS[condition.relation](*self.substituted((condition.left, condition.right)))
        except (InvalidOpError, ZeroDivisionError) as error:
            answer, problem = False, f"{problem}: {error}"
        if not possibly(answer):
            raise CaptureError(f"{_listed(self.sizes, condition)} does not suit {problem}")
        return surely(answer) or attrs.evolve(answer, subject=condition.subject, origin=condition.origin)

    def op(self, index: int, op: OpIr) -> OpIr:
        try:
            return self._unknown(op) if isinstance(op, Unknown) else self._created(op)
        except (InvalidOpError, ZeroDivisionError) as error:
            where = f"op #{index}, {printable(op.name)}{_at(op.origin)}"
            reason = str(error).removeprefix(f"{op.name}: ")
            raise CaptureError(f"{_listed(self.sizes, op)} does not suit {where}: {reason}") from None

    def _created(self, op: OpIr) -> OpIr:
        ids = iter([tensor.id for tensor in op.outputs])
        arguments = self.substituted(schema_of(type(op)).arguments(op))
        created: OpIr = op.create(*arguments, lambda: next(ids, -1))
        if differ([tensor.shape for tensor in created.outputs], [self._shape(tensor.shape) for tensor in op.outputs]):
            found, captured = (", ".join(map(str, one.outputs)) for one in (created, op))
            raise op.invalid(f"it gives {found}, but the graph was captured with {captured}")
        stamp(created, op.origin)
        for tensor in created.outputs:
            self._tensors[tensor.id] = tensor
        return created

    def _unknown(self, op: OpIr) -> OpIr:
        for tensor in op.outputs:
            self._resized(tensor)
        return type(op)(*self.substituted(schema_of(type(op)).declared(op)), origin=op.origin)

    def _resized(self, tensor: TensorIr) -> TensorIr:
        return self._tensors.setdefault(tensor.id, TensorIr(tensor.id, self._shape(tensor.shape), tensor.dtype))

    def _shape(self, shape: Shape) -> Shape:
        if (found := self._shapes.get(shape)) is None:
            found = self._shapes[shape] = as_shape(self.substituted(shape)) if Dim in map(type, shape) else shape
        return found
