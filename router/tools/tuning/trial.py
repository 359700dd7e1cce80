"""Replays a graph by some routes, as its user will, and races such trials."""

import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from ir import Graph
from ir.dtype import Array
from ir.tree import Tree
from router.state import stateful
from router.tensor import Tensor
from router.tools.tuning.costs import Workload
from router.tools.tuning.deadline import stop_if_cancelled
from router.tools.tuning.routes import Routes
from runners import ExecutionError, Runner

_IDLE_SAMPLE = 0.01
_MIN_TURNS, _MAX_TURNS = 3, 15


class Trial:
    """A client, and the times of its replays from arrays in to arrays out. It closes the client if anything fails.

    Attributes:
        outputs: Those of the first replay, and then the state that it left.
        turns: The median time of a replay in each turn.
    """

    def __init__(self, graph: Graph, workload: Workload, routes: Routes, runners: Mapping[str, Runner]) -> None:
        self.routes, self.client = routes, routes.client(runners)
        self._inputs = {name: workload.inputs[name] for name in graph.inputs}
        self.turns: list[float] = []
        with self._closed_on_failure():
            self.bytes_moved = self.client.explain(workload.graph).bytes_moved
            self._step = stateful(graph, self.client)
            self.outputs = self._replay() + [tensor.numpy() for tensor in self._step.state.values()]

    @property
    def seconds(self) -> float:
        return statistics.median(self.turns)

    def take_turn(self, seconds: float) -> "Trial":
        """Waits for at most twice ``seconds`` for the process to fall idle, and then replays for ``seconds``."""
        with self._closed_on_failure():
            _wait_until_idle(2 * seconds)
            times = [self._timed()]
            while sum(times) < seconds:
                times.append(self._timed())
        self.turns.append(statistics.median(times[1:] or times))  # The first wakes the threads and fills the caches.
        return self

    def _timed(self) -> float:
        stop_if_cancelled()
        start = time.perf_counter()
        try:
            self._replay()
        except ExecutionError:
            if not self._step.state:
                raise
            self._step.reset()  # State may run out, as a decoder's cache does.
            start = time.perf_counter()
            self._replay()
        return time.perf_counter() - start

    def _replay(self) -> list[Array]:
        tensors: list[Tensor] = []
        Tree.of(self._step(**self._inputs), tensors)
        return [tensor.numpy() for tensor in tensors]

    @contextmanager
    def _closed_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.client.close()
            raise


def race(trials: Sequence[Trial], take_turn: Callable[[Trial], bool], has_time: Callable[[Trial], bool]) -> list[Trial]:
    """The trials that never fail their turn, the fastest first. They alternate, so that a slow spell hits them all.

    One sits out while even its best turn is behind the leader, by a margin that narrows as its turns add up.
    """
    sound = list(trials)
    for _ in range(1, _MAX_TURNS):
        lead = min(map(_score, sound), default=0)
        running = [one for one in sound if min(one.turns) * _handicap(one) <= lead * (1 + 2 / len(one.turns) ** 2)]
        if len(running) == 1 and len(running[0].turns) >= _MIN_TURNS:
            break
        sound = [one for one in sound if one not in running or not has_time(one) or take_turn(one)]
    return sorted(sound, key=_score)


def _score(trial: Trial) -> float:
    return trial.seconds * _handicap(trial)


def _handicap(trial: Trial) -> float:
    """A split must win by 5%, and by more while it has had few turns, or it may be winning by chance."""
    return 1 + max(0.05, 0.25 / len(trial.turns)) if trial.routes.rules else 1


def _wait_until_idle(seconds: float) -> None:
    """The last runner's threads may still spin, and would take cores from this one."""
    for _ in range(int(seconds / _IDLE_SAMPLE)):
        used = time.process_time()
        time.sleep(_IDLE_SAMPLE)
        if time.process_time() - used < _IDLE_SAMPLE / 5:
            return
