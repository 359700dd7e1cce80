"""``tune``: times each runner, checks it, works out the cheapest placements, and races those."""

import collections
import contextlib
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import attrs
import numpy as np

from ir import Graph, InvalidOpError, OpstreamError, verify
from ir.binding import sizes_from
from ir.dtype import Array
from ir.graph import check_graph
from ir.text import printable
from router.tools.inputs import complete_inputs
from router.tools.measuring import measured
from router.tools.stepping import Progress, check_progress
from router.tools.tuning.checking import REFERENCE, Checker, Faults
from router.tools.tuning.costs import Link, Workload, measure_cut, measure_link, measure_ops
from router.tools.tuning.deadline import Deadline, OutOfTimeError
from router.tools.tuning.file import RoutesFile
from router.tools.tuning.identity import identity_of
from router.tools.tuning.placement import cheapest
from router.tools.tuning.report import Measurements, WrongOp
from router.tools.tuning.result import Tuning
from router.tools.tuning.routes import Placement, Routes, by_name
from router.tools.tuning.trial import Trial, race
from runners import BadRunnerError, ExecutionError, NumpyRunner, Runner
from runners.routing.runner import RoutingRunner
from runners.specs import BUILT_IN, RunnerLike, factories, resolve

T = TypeVar("T")

_CUT_FACTORS = (1, 8, 64)
"""A cut also costs lost fusion and threads that spin, which only a replay shows. So it is tried at several prices."""
_CLOSING = 0.04
"""The part of the time that is kept for closing the clients."""
_GPU = "torch:cuda"


def tune(
    graph: Graph,
    inputs: Mapping[str, Any] | None = None,
    runners: Sequence[RunnerLike] | None = None,
    *,
    max_seconds: float = 60,
    progress: Progress | None = None,
) -> Tuning:
    """Finds by measurement the runner, or the split between several, that replays ``graph`` fastest.

    Args:
        inputs: Arrays by name, which also give named sizes their values. Those that are missing are random.
        runners: Specs or instances. By default, the local ones that are installed.
        max_seconds: It returns within this time. A runner that needs more than its share is left out.
        progress: Called with the milliseconds that have passed, and the most that may.
    """
    check_graph("tune", graph)
    check_progress(progress)
    if not (graph.inputs or graph.state):
        raise InvalidOpError(
            "this graph has no inputs, so a runner computes it once, ahead, and there is no replay to time. "
            "Tune an imported or captured graph, or a recording's part from opstream extract"
        )
    if isinstance(max_seconds, bool) or not isinstance(max_seconds, int | float) or not 0 < max_seconds < math.inf:
        raise InvalidOpError(f"max_seconds must be a number above 0, not {max_seconds!r}")
    deadline = Deadline(max_seconds * (1 - _CLOSING), progress)
    plugins = [name for name in factories() if name not in BUILT_IN] if runners is None else []
    specs = by_name(["numpy", "numba", "onnxruntime", "torch", _GPU, *plugins] if runners is None else runners)
    if not specs:
        raise BadRunnerError("tune needs at least one runner")
    search = deadline.run("reading the graph", lambda: _Search(graph, inputs, deadline, min(0.2, max_seconds / 200)))
    try:
        search.start(specs, only_local=runners is None)
        search.time_ops()
        search.check()
        search.try_splits()
        return search.result()
    finally:
        with contextlib.suppress(OpstreamError):
            Deadline(max_seconds * _CLOSING / 2).run("closing", search.close)


@attrs.define
class _Entrant:
    """A runner that has replayed the graph alone. ``seconds`` has each op's share of a replay."""

    runner: Runner
    alone: Trial
    link: Link
    declined: list[int]
    seconds: Array
    unchecked: list[int] = attrs.field(factory=list)


class _Search:
    def __init__(self, graph: Graph, inputs: Mapping[str, Any] | None, deadline: Deadline, turn: float) -> None:
        verify(graph)
        self._identity, self._deadline, self._turn = identity_of(graph), deadline, turn
        self._graph = self._identity.numbered(graph)
        in_numbers = measured(self._graph, inputs)
        self._workload = Workload(in_numbers, complete_inputs(in_numbers, inputs, local_runs=2))
        self._sizes = sizes_from(graph, {name: in_numbers.inputs[name].shape for name in graph.inputs})
        state = {*(graph.constants[name].ir.id for name in graph.state), *(x.id for x in graph.state.values())}
        self._resident = self._workload.constants | state
        self._checker, self._cut = Checker(self._workload), measure_cut()
        self._entrants: dict[str, _Entrant] = {}
        self._left_out: dict[str, str] = {}
        self._unusable = 0
        self._faults: dict[str, Faults] = collections.defaultdict(dict)
        self._trials: dict[Trial, Placement] = {}
        self._splits: list[Trial] = []
        self._clients = contextlib.ExitStack()
        self._dropped: list[str] = []

    def start(self, specs: Mapping[str, RunnerLike], *, only_local: bool) -> None:
        for done, (name, spec) in enumerate(specs.items()):
            job, share = functools.partial(self._entrant, name, spec, only_local), min(1 / (len(specs) - done), 0.4)
            if entrant := self._or_left_out(name, "replaying the graph", job, share):
                self._entrants[name] = entrant
                declined = set(entrant.declined)
                places = (REFERENCE if index in declined else name for index in range(len(self._graph.ops)))
                self._trials[entrant.alone] = tuple(places)
        if only_local:
            if "not there" in self._left_out.get(_GPU, "") or "torch" in self._left_out:
                self._left_out.pop(_GPU, None)
            if "torch" in self._entrants:
                self._left_out["inductor"] = "it may compile for minutes and cannot be stopped; name it to try it"
        self._entrants = dict(sorted(self._entrants.items(), key=lambda item: item[1].alone.seconds))

    def time_ops(self) -> None:
        """A runner that has no time for this keeps its estimates."""
        for done, entrant in enumerate(self._entrants.values() if len(self._entrants) > 1 else ()):
            job = functools.partial(measure_ops, self._workload, entrant.runner)
            with contextlib.suppress(OpstreamError):  # If it fails, so will its check.
                entrant.seconds = self._deadline.run("timing its ops", job, 1 / (len(self._entrants) - done + 2))

    def check(self) -> None:
        for name, entrant in list(self._entrants.items()):
            if type(entrant.runner) is NumpyRunner:
                continue
            job = functools.partial(self._faults_of, name, entrant, self._deadline.left / 2)
            if found := self._or_left_out(name, "checking its ops against numpy's", job, 3 / 4):
                theirs, of_numpy, entrant.unchecked = found
                self._faults[name] |= theirs
                self._faults[REFERENCE] |= of_numpy

    def try_splits(self) -> None:
        if not self._entrants:
            return
        try:
            placements = self._deadline.run("placing the ops", self._placements, 1 / 4)
        except OutOfTimeError as error:
            self._dropped.append(str(error))
            return
        for placement in placements:
            if any(self._trials[trial] == placement for trial in self._sound_alone()):
                continue
            try:
                trial = self._deadline.run("replaying it", functools.partial(self._split, placement), 1 / 3)
            except OpstreamError as error:
                self._dropped.append(str(error))
            else:
                self._trials[trial] = placement
                self._splits.append(trial)

    def result(self) -> Tuning:
        def take_turn(trial: Trial) -> bool:
            try:
                self._deadline.run("a replay", lambda: trial.take_turn(self._turn), 3 / 4)
            except OpstreamError as error:
                if trial in self._splits:
                    self._splits.remove(trial)
                    self._dropped.append(str(error))
                else:
                    self._leave_out(trial.routes.default, str(error))
                return False
            return True

        def has_time(trial: Trial) -> bool:
            return self._deadline.left > 3 * (3 * self._turn + 2 * trial.seconds)

        ranking = race([*self._sound_alone(), *self._splits], take_turn, has_time)
        best_alone = min((trial.seconds for trial in self._sound_alone()), default=None)
        if not (ranking := [trial for trial in ranking if self._left_out.keys().isdisjoint(self._used_by(trial))]):
            reasons = [f"{name}: {reason}" for name, reason in self._left_out.items()]
            reasons += [f"a split: {reason}" for reason in self._dropped]
            reasons += [f"{name} is wrong at {len(faults)} ops" for name, faults in self._faults.items() if faults]
            kind = BadRunnerError if self._unusable >= len(reasons) else ExecutionError
            raise kind("\n  ".join(map(printable, ["no runner could be used:", *reasons])))
        winner, ops = ranking[0], self._graph.ops
        report = Measurements(
            tuning_seconds=self._deadline.elapsed,
            seconds=winner.seconds,
            gain=(best_alone / winner.seconds if best_alone else None) if winner in self._splits else 1.0,
            split=dict(collections.Counter(self._trials[winner]).most_common()),
            bytes_moved=winner.bytes_moved,
            routes_digest=winner.routes.digest,
            alone={name: entrant.alone.seconds for name, entrant in self._entrants.items()},
            links={name: entrant.link for name, entrant in self._entrants.items()},
            left_out=self._left_out,
            wrong=[
                WrongOp(name, index, ops[index].name, problem)
                for name, faults in self._faults.items()
                for index, problem in faults.items()
            ],
            unchecked={name: len(entrant.unchecked) for name, entrant in self._entrants.items() if entrant.unchecked},
            splits=[trial.seconds for trial in self._splits if trial.routes.rules],
            dropped_splits=list(dict.fromkeys(self._dropped)),
        )
        runner, rules = winner.routes.default, dict(winner.routes.rules)
        file = RoutesFile(runner=runner, routes=rules, graph=self._identity, sizes=self._sizes, measured=report)
        return Tuning(file, self._runners())

    def close(self) -> None:
        self._clients.close()

    def _trial(self, routes: Routes, runners: Mapping[str, Runner]) -> Trial:
        trial = Trial(self._graph, self._workload, routes, runners)
        self._clients.callback(trial.client.close)
        return trial

    def _or_left_out(self, name: str, what: str, job: Callable[[], T], share: float) -> T | None:
        try:
            return self._deadline.run(what, job, share)
        except Exception as error:
            self._unusable += isinstance(error, BadRunnerError)
            self._leave_out(name, str(error) if isinstance(error, OpstreamError) else repr(error))
            return None

    def _leave_out(self, name: str, reason: str) -> None:
        self._left_out[name] = reason
        self._entrants.pop(name, None)

    def _runners(self) -> dict[str, Runner]:
        return {name: entrant.runner for name, entrant in self._entrants.items()}

    def _used_by(self, trial: Trial) -> list[str]:
        """NumPy takes what no other runner may, even if it was too slow for the whole graph."""
        return [name for name in trial.routes.names if name != REFERENCE]

    def _sound_alone(self) -> list[Trial]:
        entrants = self._entrants.items()
        return [entrant.alone for name, entrant in entrants if not (self._faults[name] or entrant.unchecked)]

    def _entrant(self, name: str, spec: RunnerLike, only_local: bool) -> _Entrant:
        runner, graph = resolve(spec), self._workload.graph
        if only_local and not runner.in_process:
            raise BadRunnerError("it is not local; name it to try it")
        strict = RoutingRunner(runner, strict=True)
        declined = [index for index, op in enumerate(graph.ops) if strict.declines(op)]
        link = measure_link(runner)
        alone = self._trial(Routes(self._identity, name, {}), {name: runner})
        flops = {index: graph.ops[index].flops for index in self._workload.repeated}
        estimates = self._workload.shared_out(alone.take_turn(self._turn).seconds, flops)
        return _Entrant(runner, alone, link, declined, estimates)

    def _faults_of(self, name: str, entrant: _Entrant, seconds: float) -> tuple[Faults, Faults, list[int]]:
        """Also the ops that were not checked. Behind a slow link, only those that it may be given are."""
        wanted = live = self._workload.live
        if name != next(iter(self._entrants)) and self._workload.seconds_to_step(entrant.link) > seconds / 4:
            placements = self._placements()
            wanted = [index for index in live if any(placement[index] == name for placement in placements)]
        theirs, of_numpy = self._checker.each_op(entrant.runner, set(wanted))
        unchecked = sorted(set(live).difference(wanted))
        return theirs if theirs or unchecked else self._checker.together(entrant.alone), of_numpy, unchecked

    def _placements(self) -> list[Placement]:
        seconds = {name: entrant.seconds.copy() for name, entrant in self._entrants.items()}
        links = {name: entrant.link for name, entrant in self._entrants.items()}
        for name, entrant in self._entrants.items():
            seconds[name][[*entrant.declined, *entrant.unchecked, *self._faults[name]]] = math.inf
        if (homeless := np.isinf(list(seconds.values())).all(axis=0)).any():
            seconds[REFERENCE] = np.where(homeless, 0, seconds.get(REFERENCE, math.inf))
            links.setdefault(REFERENCE, Link(0, math.inf))
        found = (cheapest(self._workload, seconds, links, self._resident, self._cut * k) for k in _CUT_FACTORS)
        return list(dict.fromkeys(found))

    def _split(self, placement: Placement) -> Trial:
        counts = collections.Counter(placement)
        # The default runner also gets the client's live ops, so it must have no fault.
        default = min([*counts, REFERENCE], key=lambda name: (bool(self._faults[name]), -counts[name]))
        trial = self._trial(Routes.of(self._identity, placement, default), self._runners())
        if faults := self._checker.together(trial):
            trial.client.close()
            index, problem = faults.popitem()
            raise ExecutionError(f"op #{index} is wrong on {placement[index]}, {problem}")
        return trial.take_turn(self._turn)
