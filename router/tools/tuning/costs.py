"""Measures what a placement is made of: each op on a runner, and a tensor's way to it and back."""

import contextlib
import itertools
import statistics
import time
from collections.abc import Hashable, Mapping

import attrs
import numpy as np

import router
from ir import DType, Graph, OpIr, TensorIr
from ir.dtype import Array
from ir.forms import form_of
from ir.passes.folding import is_foldable
from ir.passes.liveness import without_dead_ops
from router.client import Client
from router.tools.timing import Timer
from router.tools.tuning.deadline import stop_if_cancelled
from runners import NumpyRunner, Runner
from runners.commands import Batch, Upload
from runners.routing.runner import RoutingRunner

_PROBE_BYTES = [1 << power for power in range(16, 25, 2)]
_ENOUGH_SECONDS = 0.1
_SHORTEST = 1e-7


@attrs.frozen
class Link:
    """The seconds of a round trip to a runner, and the bytes a second in one direction."""

    latency: float
    bandwidth: float


class Workload:
    """A graph in numbers, with its inputs.

    Attributes:
        live: The positions of the ops that the outputs need.
        repeated: Those of them that run on each replay, and not once on constants.
        constants: The handles of the constants, and of what is computed from them once.
    """

    def __init__(self, graph: Graph, inputs: Mapping[str, Array]) -> None:
        self.graph, self.inputs = graph, inputs
        needed = set(map(id, without_dead_ops(graph.ops, [tensor.id for tensor in graph.outputs.values()])))
        self.live = [index for index, op in enumerate(graph.ops) if id(op) in needed]
        self.constants = {constant.ir.id for constant in graph.constants.values()}
        self.repeated: list[int] = []
        for index in self.live:
            if is_foldable(op := graph.ops[index], self.constants):
                self.constants.update(tensor.id for tensor in op.outputs)
            else:
                self.repeated.append(index)

    def seconds_to_step(self, link: Link) -> float:
        """What the transfers take, if each op's inputs are sent by themselves and its outputs are read."""
        ops = [self.graph.ops[index] for index in self.live]
        return len(ops) * link.latency + sum(x.nbytes for op in ops for x in op.inputs + op.outputs) / link.bandwidth

    def shared_out(self, seconds: float, weights: Mapping[int, float]) -> Array:
        """``seconds`` divided among the ops, by position."""
        shares = np.zeros(len(self.graph.ops))
        shares[list(weights)] = np.maximum(list(weights.values()), _SHORTEST)
        return shares * (seconds / (shares.sum() or 1))


def measure_link(runner: Runner) -> Link:
    """From tensors that go there and straight back. They grow until the bytes take longer than the latency."""
    handles = itertools.count()
    with contextlib.closing(RoutingRunner(runner).open()) as session:

        def round_trip(nbytes: int) -> float:
            stop_if_cancelled()
            array = np.ones(nbytes // 4, np.float32)
            tensor, start = TensorIr(next(handles), array.shape, DType.F32), time.perf_counter()
            session.submit(Batch([Upload(tensor, array)]), more=True)
            session.read(tensor)
            seconds = time.perf_counter() - start
            session.submit(Batch((), [tensor.id]), more=True)
            return seconds

        latency = statistics.median(round_trip(4) for _ in range(3))
        for nbytes in _PROBE_BYTES:
            if (seconds := round_trip(nbytes) - latency) > max(_ENOUGH_SECONDS, latency):
                break
        return Link(latency, 2 * nbytes / max(min(seconds, round_trip(nbytes) - latency), _SHORTEST))


def measure_cut() -> float:
    """The seconds that the client itself needs to hand a replay from one runner to another."""
    x = np.ones(1, np.float32)
    graph = router.capture(lambda x: -abs(-abs(-x)), x)

    def replay(client: Client) -> float:
        start = time.perf_counter()
        client.run(graph, x).numpy()
        return time.perf_counter() - start

    with Client() as whole, Client(routes={"abs": NumpyRunner()}) as split:
        return max(statistics.median(replay(split) - replay(whole) for _ in range(15)) / 4, _SHORTEST)


def measure_ops(workload: Workload, runner: Runner) -> Array:
    """Each op's share of a replay on ``runner``, without transfers.

    One op of each form is timed, as a graph of its own. Their sum is then scaled to the whole, in which ops are fused.
    """
    graph, constants = workload.graph, workload.constants

    def form(op: OpIr) -> Hashable:
        return form_of([op]), tuple(tensor.id in constants for tensor in op.inputs)

    live = attrs.evolve(graph, ops=[graph.ops[index] for index in workload.live])
    places = {index: place for place, index in enumerate(workload.live)}
    firsts: dict[Hashable, int] = {}
    like = {index: firsts.setdefault(form(graph.ops[index]), places[index]) for index in workload.repeated}
    with contextlib.closing(RoutingRunner(runner).open()) as session:
        timer, alone = Timer(session, live, workload.inputs), {}
        for place, seconds in timer.prepared_ops(set(firsts.values()), constants):
            stop_if_cancelled()
            alone[place] = seconds
        overhead = timer.empty_replay()
        whole = min(timer.replays(3)) - overhead
    return workload.shared_out(max(whole, 0), {index: alone[first] - overhead for index, first in like.items()})
