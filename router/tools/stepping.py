"""Runs a graph one op at a time, with access to every intermediate value."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np

from ir import Constant, Graph, OpIr
from ir.dtype import Array
from ir.errors import check_type
from ir.op import stamp
from ir.passes.liveness import last_uses
from ir.tree import Tree
from router.client import Client, queue_of
from router.tensor import Tensor, own_handle, recorder_of

Progress: TypeAlias = Callable[[int, int], object]
"""A callback that takes ``(done, total)``."""


def check_progress(progress: Progress | None) -> None:
    if progress:
        check_type(progress, Callable, "progress is a function of (done, total)")


def client_for(graph: Graph, client: Client | None) -> tuple[Graph, Client]:
    """The client or a default one, and the graph as that routes it."""
    check_type(client, Client | None, "client is a Client, such as Client('torch')")
    return (queue_of(client).admit(graph), client) if client else (graph, Client())


def run_op(client: Client, op: OpIr, inputs: Sequence[Array]) -> list[Array]:
    """The op's outputs, run live and alone."""
    recorder = recorder_of(client)
    held = {tensor.id: recorder.from_array(array, None) for tensor, array in zip(op.inputs, inputs, strict=True)}
    handles = {handle: own_handle(tensor) for handle, tensor in held.items()}
    handles |= {out.id: attrs.evolve(out, id=recorder.new_id()) for out in op.outputs}
    copy = op.rewired(lambda tensor: handles[tensor.id])
    outputs = recorder.record(copy)
    stamp(copy, op.origin)
    return [recorder.read(tensor) for tensor in outputs]


def run_graph(client: Client, graph: Graph, inputs: Mapping[str, Any]) -> dict[str, Tensor]:
    """The outputs of a replay by name, however they nest."""
    tensors: list[Tensor] = []
    Tree.of(client.run(graph, **inputs), tensors)
    return dict(zip(graph.outputs, tensors, strict=True))


def stored_values(graph: Graph, inputs: Mapping[str, Any] | None = None) -> dict[int, Constant]:
    """The values that the graph's tensors had, by handle: ``stored`` and ``expected`` together.

    They hold only for the graph's own inputs, so there are none if ``inputs`` has others, or if one has no default.
    """
    given = inputs if isinstance(inputs, Mapping) else {}
    for name in graph.inputs:
        if name not in graph.defaults or (name in given and not _is_same(graph.defaults[name], given[name])):
            return {}
    return {value.ir.id: value for value in (*graph.expected.values(), *graph.stored.values())}


def _is_same(default: Constant, given: object) -> bool:
    return isinstance(given, np.ndarray) and np.array_equal(default.numpy(), given, equal_nan=default.dtype.is_float)


def needed_ops(graph: Graph, wanted: Iterable[int], stored: Container[int]) -> list[int]:
    """The positions of the ops that must run to compute the handles in ``wanted``, from those in ``stored``."""
    missing, found = set(wanted), []
    for index, op in reversed(list(enumerate(graph.ops))):
        if any(tensor.id in missing for tensor in op.outputs):
            found.append(index)
            missing.update(tensor.id for tensor in op.inputs if tensor.id not in stored)
    return found[::-1]


class Stepper:
    """Holds a graph's values while the caller iterates over its ops and runs them. Each is freed after its last use.

    Args:
        keep: Handles whose values are not freed, besides the graph's outputs.
        stored: Values to take up in place of those that the caller computes, from ``stored_values``.
        only: The positions of the ops to visit, if not all. The graph's outputs are then freed like other values.
    """

    def __init__(
        self,
        graph: Graph,
        inputs: Mapping[str, Array],
        keep: Iterable[int] = (),
        progress: Progress | None = None,
        *,
        stored: Mapping[int, Constant] | None = None,
        only: Sequence[int] | None = None,
    ) -> None:
        check_progress(progress)
        self._graph, self._progress = graph, progress
        self._constants = {constant.ir.id: constant for constant in graph.constants.values()} | dict(stored or {})
        self._positions = range(len(graph.ops)) if only is None else only
        self._keep = {*keep, *(tensor.id for tensor in graph.outputs.values() if only is None)}
        self._values = {tensor.id: inputs[name] for name, tensor in graph.inputs.items()}

    def __getitem__(self, handle: int) -> Array:
        if handle not in self._values:
            self._values[handle] = self._constants[handle].numpy()
        return self._values[handle]

    def __iter__(self) -> Iterator[tuple[int, OpIr, list[Array]]]:
        """Each op with its position and its inputs. The caller must ``store`` its outputs."""
        ops = [self._graph.ops[index] for index in self._positions]
        for done, (op, last) in enumerate(zip(ops, last_uses(ops, self._keep), strict=True)):
            yield self._positions[done], op, [self[tensor.id] for tensor in op.inputs]
            for tensor in last:
                self._values.pop(tensor.id, None)
            if self._progress:
                self._progress(done + 1, len(ops))

    def store(self, op: OpIr, outputs: Sequence[Array]) -> None:
        made = zip(op.outputs, outputs, strict=True)
        self._values.update({tensor.id: array for tensor, array in made if tensor.id not in self._constants})

    def run(self, client: Client) -> "Stepper":
        for _, op, inputs in self:
            self.store(op, run_op(client, op, inputs))
        return self
