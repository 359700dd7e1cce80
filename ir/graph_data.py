"""The fields of a graph. The codec, the printer and the verifier depend on these, and ``Graph`` depends on them."""

from collections.abc import Iterable, Mapping
from typing import Any, Protocol

import attrs
import numpy as np

from ir.dim import Condition, Dim, dims_in
from ir.dtype import Array, DType
from ir.op import OpIr
from ir.readings import defined_dims
from ir.tensor import Shape, TensorIr
from ir.tree import LEAF, Tree


class Source(Protocol):
    """Data that is loaded on demand, from a mapped file or a runner."""

    def read(self) -> Array: ...


@attrs.frozen(eq=False)
class Constant:
    """A handle whose value belongs to the graph."""

    ir: TensorIr
    source: Array | Source = attrs.field(repr=False)

    @property
    def shape(self) -> Shape:
        return self.ir.shape

    @property
    def dtype(self) -> DType:
        return self.ir.dtype

    @property
    def nbytes(self) -> int:
        return self.ir.nbytes

    def numpy(self) -> Array:
        """The value, read-only."""
        view = (self.source if isinstance(self.source, np.ndarray) else self.source.read()).view()
        view.flags.writeable = False
        return view

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype=dtype, copy=copy)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Constant):
            return NotImplemented
        return self.ir == other.ir and self.numpy().tobytes() == other.numpy().tobytes()


@attrs.frozen(eq=False)
class StoredValue(Constant):
    """What an op's result was when the program ran. ``label`` may say what it is: ``gradient of fc.weight``."""

    label: str = ""


def _as_tuple(ops: Iterable[OpIr]) -> tuple[OpIr, ...]:
    return tuple(ops)


def _flat_parameters(graph: "GraphData") -> Tree:
    return Tree.flat("dict", tuple(graph.inputs))


def _flat_result(graph: "GraphData") -> Tree:
    return LEAF if len(graph.outputs) == 1 else Tree.flat("dict", tuple(graph.outputs))


@attrs.frozen(repr=False)
class GraphData:
    """The base of ``Graph``, which documents its fields."""

    ops: tuple[OpIr, ...] = attrs.field(converter=_as_tuple)
    inputs: Mapping[str, TensorIr]
    outputs: Mapping[str, TensorIr]
    constants: Mapping[str, Constant] = attrs.field(factory=dict)
    parameters: Tree = attrs.field(default=attrs.Factory(_flat_parameters, takes_self=True), kw_only=True)
    result: Tree = attrs.field(default=attrs.Factory(_flat_result, takes_self=True), kw_only=True)
    expected: Mapping[str, Constant] = attrs.field(factory=dict, kw_only=True)
    defaults: Mapping[str, Constant] = attrs.field(factory=dict, kw_only=True)
    stored: Mapping[int, StoredValue] = attrs.field(factory=dict, kw_only=True)
    state: Mapping[str, TensorIr] = attrs.field(factory=dict, kw_only=True)
    conditions: tuple[Condition, ...] = attrs.field(default=(), kw_only=True)
    max_memory: int | None = attrs.field(default=None, kw_only=True, eq=False)

    @property
    def dims(self) -> dict[str, Dim]:
        """The named sizes that the inputs' shapes give, by name."""
        return dims_in([size for tensor in self.inputs.values() for size in tensor.shape if type(size) is Dim])

    @property
    def data_dims(self) -> dict[str, Dim]:
        """The named sizes that depend on data, by name. A replay reads each as it comes to it."""
        return defined_dims(self.ops, self.dims)


def by_position(tensors: Iterable[TensorIr]) -> dict[str, TensorIr]:
    """As the inputs or the outputs of a graph that no user sees, whose names do not matter."""
    return {str(position): tensor for position, tensor in enumerate(tensors)}


def all_dims(graph: GraphData) -> dict[str, Dim]:
    return graph.dims | graph.data_dims
