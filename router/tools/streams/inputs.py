"""Gives two streams the same inputs, whatever they call them and whichever dtypes they want."""

from collections.abc import Mapping
from typing import Any

import ir
from ir import Graph, TensorIr
from ir.dim import dims_in
from ir.dtype import Array
from router.arguments import check_input_names
from router.arrays import as_array, frozen_copy
from router.client import Client
from router.concrete import at_sizes_of
from router.errors import CaptureError
from router.tools.inputs import complete_inputs
from router.tools.matching import paired_names
from router.tools.recorded import reads_of
from router.tools.stepping import run_op
from router.tools.streams.stream import Stream, is_view

_RUNS = 3  # Each stream's own, and that of one on the other's values.


def at_shared_sizes(a: Graph, b: Graph, inputs: Mapping[str, Any] | None) -> tuple[Graph, Graph]:
    """Both graphs at the sizes of ``inputs``, whose names it checks, or else of the other graph's inputs."""
    check_input_names(inputs, {**a.inputs, **b.inputs, **a.state, **b.state}, "the streams take")
    given = inputs or {}

    def shapes(own: Graph, other: Graph) -> dict[str, Any]:
        partners = paired_names(own.inputs, other.inputs)
        theirs = {name: other.inputs[partner] for name, partner in partners.items()}
        return (
            {name: tensor for name, tensor in theirs.items() if not dims_in(tensor.shape)}
            | {name: given[partner] for name, partner in partners.items() if partner in given}
            | {name: given[name] for name in own.inputs if name in given}
        )

    a, b = at_sizes_of(a, shapes(a, b)), at_sizes_of(b, shapes(b, a))
    return at_sizes_of(a, shapes(a, b)), at_sizes_of(b, shapes(b, a))


def shared_inputs(
    a: Stream, b: Stream, inputs: Mapping[str, Any] | None, seed: int, client: Client
) -> tuple[list[dict[str, Array]], list[str]]:
    """Each input is the given one, or its default, or else its partner's, or the recording's data, or random.

    Returns:
        The inputs of each stream, and the names of those that are random.
    """
    given = inputs or {}
    forward = paired_names(a.graph.inputs, b.graph.inputs)
    partners = forward, {new: old for old, new in forward.items()}
    arrays: list[dict[str, Array]] = [{}, {}]
    random: list[str] = []
    for side, (own, other) in enumerate([(a, b), (b, a)]):
        found = {}
        recorded = recorded_inputs(own, other) if other.is_recording and not other.graph.inputs else None
        for name, tensor in own.graph.inputs.items():
            partner = partners[side].get(name, "")
            if name in given or partner in given:
                found[name] = _converted(given[name if name in given else partner], tensor)
            elif name in own.graph.defaults:
                continue
            elif recorded is not None and own.readers[tensor.id]:
                if name not in recorded:
                    raise CaptureError(f"the recording has no data that fits the input {name!r} ({tensor}); give it")
                found[name] = _converted(_recorded_value(other, recorded[name], client).reshape(tensor.shape), tensor)
            elif partner and _fits(other.graph.inputs[partner], tensor):
                if partner in other.graph.defaults:
                    found[name] = _converted(other.graph.defaults[partner].numpy(), tensor)
                elif side:
                    found[name] = _converted(arrays[0][partner], tensor)
        arrays[side] = complete_inputs(own.graph, found, seed, local_runs=_RUNS)
        random += [name for name in own.graph.inputs if name not in found and name not in own.graph.defaults]
    return arrays, random


def recorded_inputs(stream: Stream, recording: Stream) -> dict[str, TensorIr]:
    """For each input, the recording's data that has its shape and leads to the same weight, or else is used first."""
    ours, theirs = _next_weights(stream), _next_weights(recording)
    candidates = _unnamed_data(recording)
    waiting = sorted(stream.graph.inputs.items(), key=lambda item: stream.readers[item[1].id][:1] or [len(stream.ops)])
    found: dict[str, TensorIr] = {}
    for by_weight in (True, False):
        for name, wanted in waiting:
            for tensor, source in candidates:
                is_alike = not by_weight or ours.get(wanted.id) == theirs.get(tensor.id)
                if name not in found and is_alike and _fits(tensor, wanted):
                    found[name] = tensor
                    candidates = [one for one in candidates if one[1] != source]
    return found


def _unnamed_data(recording: Stream) -> list[tuple[TensorIr, int]]:
    """The data and its views and slices in the order of their use, each with the handle of the data."""
    sources = {handle: handle for handle, name in recording.names.items() if "@" in name}
    found = {}
    for op in recording.ops:
        for tensor in reads_of(op):
            if tensor.id in sources and not recording.names.get(tensor.id, "").startswith("constant@"):
                found[tensor.id] = tensor, sources[tensor.id]
                if is_view(op) or isinstance(op, ir.SliceOpIr):
                    sources[op.outputs[0].id] = sources[tensor.id]
    return list(found.values())


def _recorded_value(recording: Stream, tensor: TensorIr, client: Client) -> Array:
    if op := recording.producer(tensor):
        return run_op(client, op, [_recorded_value(recording, op.inputs[0], client)])[0]
    return recording.constants[tensor.id].numpy()


def _next_weights(stream: Stream) -> dict[int, bytes]:
    """For each handle, the fingerprint of the first weight that it meets."""
    found: dict[int, tuple[int, bytes]] = {}
    for index, op in reversed(list(enumerate(stream.ops))):
        later = [found[out.id] for out in op.outputs if out.id in found]
        if nearest := (index, own) if (own := stream.fingerprint(op)) else min(later, default=None):
            for tensor in op.inputs:
                found[tensor.id] = min(nearest, found.get(tensor.id, nearest))
    return {handle: fingerprint for handle, (_, fingerprint) in found.items()}


def _fits(tensor: TensorIr, wanted: TensorIr) -> bool:
    return tensor.shape == wanted.shape and tensor.dtype.is_float == wanted.dtype.is_float


def _converted(value: Any, wanted: TensorIr) -> Array:
    """In the wanted dtype if it is of the same kind. If not, ``complete_inputs`` says what is wrong."""
    array = as_array(value)
    is_float = array.dtype.kind not in "biu"
    return frozen_copy(array, wanted.dtype) if is_float == wanted.dtype.is_float else array
