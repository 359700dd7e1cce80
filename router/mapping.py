"""Replays one graph over many batches, in this process or on a cluster's workers."""

import collections
import contextlib
import functools
import itertools
import operator
import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import attrs
import numpy as np

import ir
from ir import Graph, InvalidOpError, OpstreamError
from ir.dtype import Array
from ir.graph import check_graph
from router.arguments import bind_inputs, check_stateless
from router.arrays import frozen_copy, is_literal
from router.client import Client, queue_of
from router.tensor import Tensor
from router.tools.stepping import run_graph
from runners.routing.runner import RoutingRunner
from runners.runner import Runner
from runners.specs import RunnerLike, resolve

if TYPE_CHECKING:
    import distributed

    from runners.dask import DaskRunner

BATCHES_PER_WORKER = 3  # One running, one queued, and one in transit.

Pending: TypeAlias = Callable[[], list[Array]]
"""Waits for the outputs of a batch."""


def map(
    graph: Graph,
    batches: Iterable[Any],
    runner: "RunnerLike | Client | distributed.Client" = "numpy",
    *,
    in_flight: int | None = None,
    progress: bool = False,
) -> Generator[Any, None, None]:
    """Replays ``graph`` on each batch, and yields the results in order, as arrays nested like the graph's result.

    An error is raised in its batch's turn, with the batch's index. To stop early, close or drop the iterator.

    Args:
        batches: Each is the graph's one argument, or a tuple of its arguments, or a dict of them by name.
        runner: Any runner, or a client to run on. A Dask cluster, by its spec or as a ``distributed.Client``, divides
            the batches among its workers.
        in_flight: The maximum number of batches started but not yet yielded: by default 1, or 3 for each Dask worker.
        progress: Draw a bar on standard error.
    """
    check_graph("map", graph)
    check_stateless("map", graph)
    if in_flight is not None and (type(in_flight) is not int or in_flight < 1):
        raise InvalidOpError(f"in_flight must be a whole number above 0, not {in_flight!r}")
    if isinstance(batches, Mapping):
        raise InvalidOpError("map takes an iterable of batches, and a dict is one batch; put it in a list")
    target = runner if isinstance(runner, Client) else resolve(runner)
    try:
        source = iter(batches)
    except TypeError as error:
        raise InvalidOpError(f"map takes an iterable of batches: {error}") from None
    results = _results(graph, source, target, in_flight)
    return _with_progress_bar(results, operator.length_hint(batches) or None) if progress else results


def _results(
    graph: Graph, batches: Iterator[Any], target: Runner | Client, in_flight: int | None
) -> Generator[Any, None, None]:
    cluster = _dask_runner_of(target)
    with contextlib.closing(_DaskPool(graph, cluster) if cluster else _ClientPool(graph, target)) as pool:
        queue: collections.deque[Pending] = collections.deque()
        started = _start_batches(graph, batches, pool)
        while True:
            queue.extend(itertools.islice(started, max((in_flight or pool.capacity) - len(queue), 0)))
            if not queue:
                return
            yield graph.result.build(iter(queue.popleft()()))


def _start_batches(graph: Graph, batches: Iterator[Any], pool: "_ClientPool | _DaskPool") -> Iterator[Pending]:
    """Starts one batch for each item yielded. An error ends it, and is raised after the earlier batches' results."""
    try:
        for position, batch in enumerate(batches):
            with _label_errors(position):
                pending = pool.start(_inputs(graph, batch))
            yield _label_errors(position)(pending)
    except Exception as error:
        yield functools.partial(_raise, error)


def _raise(error: Exception) -> list[Array]:
    raise error


@contextlib.contextmanager
def _label_errors(position: int) -> Iterator[None]:
    try:
        yield
    except OpstreamError as error:
        error.args = (f"batch {position}: {error}",)
        raise


def _inputs(graph: Graph, batch: Any) -> list[Any]:
    """A batch as the graph's inputs. If it has the structure of the graph's only argument, it is that argument.

    A dict may be the first of several, since the others may have defaults, as a seed has.
    """
    names, trees = graph.parameters.keys, graph.parameters.children
    only = trees[0] if len(trees) == 1 else None
    if isinstance(batch, Mapping):
        is_first = trees and trees[0].kind == "dict" and batch.keys() == set(trees[0].keys)
        if not is_first or (names[0] in batch and not only):
            return bind_inputs(graph, (), batch)
    elif isinstance(batch, tuple | list):
        is_sequence = only and only.kind in ("tuple", "list", "namedtuple") and len(batch) == len(only.keys)
        if not (is_sequence or (only and is_literal(batch))):
            return bind_inputs(graph, batch, {})
    return bind_inputs(graph, (batch,), {})


def _with_progress_bar(results: Generator[Any, None, None], total: int | None) -> Generator[Any, None, None]:
    from rich.console import Console  # Slow to import.
    from rich.progress import MofNCompleteColumn, Progress

    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    bar = Progress(*columns, console=Console(stderr=True), redirect_stdout=False, redirect_stderr=False)
    with contextlib.closing(results), bar:
        task = bar.add_task("batches", total=total)
        for result in results:
            bar.advance(task)
            yield result


class _ClientPool:
    """Runs batches through one client: in this process, or as a lease's service on a Dask worker."""

    capacity = 1  # The number of batches that keeps a pool busy.

    def __init__(self, graph: Graph, target: Runner | Client) -> None:
        self._graph, self._target = graph, target
        self._client = target if isinstance(target, Client) else Client(target)

    @classmethod
    def load(cls, max_memory: int | None, runner: Runner, data: bytes) -> "_ClientPool":
        return cls(attrs.evolve(ir.loads(data), max_memory=max_memory), runner)

    def __call__(self, inputs: list[Any]) -> list[Array]:
        return self.start(inputs)()

    def start(self, inputs: list[Any]) -> Pending:
        inputs = [value.to(self._client) if isinstance(value, Tensor) else value for value in inputs]
        outputs = run_graph(self._client, self._graph, dict(zip(self._graph.inputs, inputs, strict=True)))
        return lambda: [tensor.numpy() for tensor in outputs.values()]

    def close(self) -> None:
        if self._client is not self._target:
            self._client.close()


class _DaskPool:
    """Runs each batch as a Dask task, on a worker that prepares the graph on first use."""

    def __init__(self, graph: Graph, cluster: "DaskRunner") -> None:
        data = ir.dumps(attrs.evolve(graph, expected={}, defaults={}, stored={}))
        self._lease = cluster.open_lease(functools.partial(_ClientPool.load, graph.max_memory), data)

    @property
    def capacity(self) -> int:
        return BATCHES_PER_WORKER * max(self._lease.workers, 1)

    def start(self, inputs: list[Any]) -> Pending:
        # Copies, because the iterator may reuse its arrays.
        arrays = [frozen_copy(value) for value in inputs]
        task = self._lease.start(self._lease.call_any(arrays, sum(array.nbytes for array in arrays)))
        return lambda: [np.require(array, requirements="W") for array in self._lease.wait(task)]

    def close(self) -> None:
        self._lease.close()


def _dask_runner_of(target: Runner | Client) -> "DaskRunner | None":
    """The Dask runner that runs every op, if there is one."""
    runner = queue_of(target).routing if isinstance(target, Client) else target
    while isinstance(runner, RoutingRunner) and not runner.placer.rules:
        runner = runner.placer.default
    dask = sys.modules.get("runners.dask")
    return runner if dask and isinstance(runner, dask.DaskRunner) else None
