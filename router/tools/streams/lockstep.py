"""Runs two streams side by side, and the coarser one a second time on the values of the other."""

import collections
import contextlib
from collections.abc import Iterator, Mapping, Sequence

import attrs
import numpy as np

import ir
from ir import DType, OpIr, TensorIr
from ir.dtype import Array
from ir.ops.conv import ConvBiasBackward
from ir.passes.liveness import last_uses
from router.client import Client
from router.tools.selection import origin_of
from router.tools.stepping import Progress, Stepper, run_op, stored_values
from router.tools.streams.distance import distance, epsilon_of
from router.tools.streams.pairing import Pair
from router.tools.streams.stream import Stream, is_view
from runners import ExecutionError

_SUMS = (ir.SumOpIr, ir.LinearBiasBackwardOpIr, ConvBiasBackward)


@attrs.frozen
class Value:
    """A tensor's value in its own stream.

    Attributes:
        actual: The stored value if there is one, or else ``computed``.
        computed: What the runner makes of the actual values that the op reads.
        floor: For a gradient that is a sum, the norm of its terms. Some sum to zero, and leave only noise.
    """

    actual: Array
    computed: Array
    floor: float = 0

    @property
    def deviation(self) -> float | None:
        """How far the stored value is from the computed one, if there is one."""
        return None if self.actual is self.computed else distance(self.computed, self.actual, self.floor)[0]


class _Run:
    """Steps through a stream on request. It holds each paired value until its pairs have taken it."""

    def __init__(self, stream: Stream, inputs: Mapping[str, Array], paired: Sequence[TensorIr], client: Client) -> None:
        self._stream, self._client = stream, client
        self._stored = stored_values(stream.graph, inputs)
        self.stepper = Stepper(
            stream.graph, inputs, [one.id for one in stream.graph.inputs.values()], stored=self._stored
        )
        self._ops = iter(self.stepper)
        self._wanted = collections.Counter(tensor.id for tensor in paired)
        self._held: dict[int, Value] = {}
        self._floors: dict[int, float] = {}

    def step(self) -> tuple[list[Array], list[Array]]:
        """Runs the next op, and returns its inputs and what it computed."""
        _, op, inputs = next(self._ops)
        outputs = run_op(self._client, op, inputs)
        self.stepper.store(op, outputs)
        if isinstance(op, _SUMS) and origin_of(op).backward:
            self._floors[op.out.id] = float(np.linalg.norm(inputs[-1].astype(np.float64)))
        elif (is_view(op) or isinstance(op, ir.AddOpIr)) and all(tensor.id in self._floors for tensor in op.inputs):
            self._floors[op.outputs[0].id] = max(self._floors[tensor.id] for tensor in op.inputs)
        for tensor, computed in zip(op.outputs, outputs, strict=True):
            if self._wanted[tensor.id]:
                self._held[tensor.id] = Value(self.stepper[tensor.id], computed, self._floors.get(tensor.id, 0))
        return inputs, outputs

    def take(self, tensor: TensorIr) -> Value:
        if tensor.id in self._stream.names:
            return Value(array := self.stepper[tensor.id], array)
        while tensor.id not in self._held:
            self.step()
        self._wanted[tensor.id] -= 1
        return self._held[tensor.id] if self._wanted[tensor.id] else self._held.pop(tensor.id)


class Lockstep:
    """The *leader* is the stream with the finer dtypes, and the *follower* is the other.

    The follower's ops also compute *shadow* values. Once a pair is accepted, its shadow value is the leader's, so a
    later shadow value has only the error that was made since then.

    Attributes:
        leader: 0 for the first stream, and 1 for the second.
    """

    def __init__(
        self, streams: Sequence[Stream], inputs: Sequence[Mapping[str, Array]], pairs: Sequence[Pair], client: Client
    ) -> None:
        self.leader = int(_coarseness(streams[0]) > _coarseness(streams[1]))
        self.follower = 1 - self.leader
        self._streams, self._pairs, self._client = streams, pairs, client
        self._runs = [
            _Run(streams[side], inputs[side], [pair.tensors[side] for pair in pairs], client) for side in (0, 1)
        ]
        self._shadows: dict[int, Array] = {}  # Only those that differ from the follower's actual values.

    def values(self, progress: Progress | None) -> Iterator[tuple[Pair, list[Value], Array]]:
        """Each pair as soon as the follower has its tensor, with its two values and its shadow value."""
        leader, follower = self._streams[self.leader], self._streams[self.follower]
        due = collections.defaultdict(list)
        for pair in sorted(self._pairs, key=lambda pair: leader.producers.get(pair.tensors[self.leader].id, -1)):
            due[follower.producers.get(pair.tensors[self.follower].id, pair.ops[self.follower] - 1)].append(pair)
        yield from map(self._values, due.pop(-1, []))
        for index, (op, last) in enumerate(zip(follower.ops, last_uses(follower.ops, ()), strict=True)):
            self._step(op)
            yield from map(self._values, due.pop(index, []))
            for tensor in last:
                self._shadows.pop(tensor.id, None)
            if progress:
                progress(index + 1, len(follower.ops))

    def accept(self, pair: Pair, values: Sequence[Value]) -> None:
        """Makes the leader's value the shadow value."""
        tensor, own = pair.tensors[self.follower], values[self.follower].actual
        with np.errstate(all="ignore"):
            shadow = values[self.leader].actual.astype(own.dtype, copy=False).reshape(own.shape)
        if np.array_equal(shadow, own):
            self._shadows.pop(tensor.id, None)
        else:
            self._shadows[tensor.id] = shadow

    def _step(self, op: OpIr) -> None:
        run = self._runs[self.follower]
        inputs, outputs = run.step()
        if any(tensor.id in self._shadows for tensor in op.inputs):
            inputs = [self._shadows.get(tensor.id, array) for tensor, array in zip(op.inputs, inputs, strict=True)]
            with contextlib.suppress(ExecutionError):  # The leader's indices may be out of the follower's range.
                outputs = run_op(self._client, op, inputs)
        for tensor, array in zip(op.outputs, outputs, strict=True):
            if array is not run.stepper[tensor.id]:
                self._shadows[tensor.id] = array

    def _values(self, pair: Pair) -> tuple[Pair, list[Value], Array]:
        values = [run.take(tensor) for run, tensor in zip(self._runs, pair.tensors, strict=True)]
        return pair, values, self._shadows.get(pair.tensors[self.follower].id, values[self.follower].actual)


def _coarseness(stream: Stream) -> float:
    """The mean epsilon of the floats that the stream computes."""
    counts = collections.Counter[DType](tensor.dtype for tensor in stream.results() if tensor.dtype.is_float)
    return sum(epsilon_of(dtype) * count / counts.total() for dtype, count in counts.items())
