"""A session that is made of other runners' sessions."""

import concurrent.futures
import contextlib
import itertools
import logging
from collections import ChainMap
from collections.abc import Collection, Iterable, Sequence

import attrs

from ir import Graph, OpIr, OpstreamError, TensorIr
from ir.builder import temporary_handle
from ir.dtype import Array
from ir.passes.liveness import without_dead_ops
from ir.text import printable
from runners.commands import Batch, Command, Define, Fail, Forget, Run, Upload
from runners.errors import BadRunnerError, ExecutionError, Failure, RemoteError
from runners.forks import after_fork
from runners.interrupts import interrupts_deferred
from runners.routing.crossings import CrossedFailures
from runners.routing.lane import Lane, start_all
from runners.routing.placement import Placer
from runners.routing.stages import Placed, Stage, hoisted, staged
from runners.runner import Runner
from runners.session import Session, Usage

log = logging.getLogger("opstream.routing")


@attrs.frozen
class _Routed:
    """A graph as stages, each with its key on its runner. It is ``whole`` if one stage takes and gives all."""

    inputs: Sequence[TensorIr]
    stages: Sequence[tuple[int, Stage]]
    outputs: Sequence[TensorIr]
    whole: bool


def _without_dead_ops(batch: Batch) -> Sequence[Command]:
    """Dead ops are left out, so that nothing crosses for them."""
    return [command for command, _, _, _ in batch.needed(set(batch.dropped))][::-1]


def opened(runner: Runner) -> Session:
    try:
        return runner.open()
    except OpstreamError:
        raise
    except Exception as error:
        raise BadRunnerError(printable(f"the runner {runner.name} cannot be opened: {error!r}")) from error


class RoutingSession(Session):
    """Keeps track of which runners have a copy of each tensor. A copy has the tensor's own handle, and goes with it."""

    def __init__(self, placer: Placer) -> None:
        self._placer = placer
        self._lanes: dict[Runner, Lane] = {}
        self._copies: dict[int, list[Lane]] = {}
        self._waiting: dict[int, Upload] = {}  # Uploads that no op has called for yet, and so have no runner.
        self._graphs: dict[int, _Routed | Failure] = {}
        self._keys = itertools.count()
        self._temporaries: list[int] = []
        self._running: list[concurrent.futures.Future[None]] = []
        self._alone: Lane | None = None  # The only lane with work, which is for the caller's thread to do.
        self._logged: set[tuple[str, str]] = set()
        self._moved = 0
        self._failures = CrossedFailures()
        self._forked_at_work = False
        after_fork(self, RoutingSession._forked)
        try:
            for runner in (placer.default, *(rule.runner for rule in placer.rules)):
                self._lane(runner)
        except BaseException:
            self.close()
            raise
        self.batch_size = min(lane.session.batch_size for lane in self._lanes.values())

    def submit(self, batch: Batch, *, more: bool = False) -> None:
        self._check_whole()
        with interrupts_deferred():  # Half a batch, dealt out, could not be taken up again.
            batch.taken = True
            for command in _without_dead_ops(batch):
                self._deal(command)
            gone = [*batch.dropped, *self._temporaries]
            for handle in gone:
                self._waiting.pop(handle, None)
                for lane in self._copies.pop(handle, ()):
                    lane.drop(handle)
            for handle in self._waiting.keys() & self._copies.keys() if self._waiting else ():
                del self._waiting[handle]
            self._temporaries.clear()
            busy = [lane for lane in self._lanes.values() if lane.has_work]
            if len(busy) > 1 or self._running:
                self._running += start_all(busy)
                self._alone = None
            elif busy:
                self._alone = busy[0]
        try:
            self._finish(more=more)
        finally:
            self._failures.forget(gone)

    def read(self, tensor: TensorIr) -> Array:
        self._finish()
        if tensor.id in self._waiting:
            array = self._waiting[tensor.id].array.view()
            array.setflags(write=False)
            return array
        try:
            return self._copies[tensor.id][0].session.read(tensor)
        except OpstreamError as error:
            self._failures.raised(tensor.id, error)
            if self._failures.is_loss(error):
                raise RemoteError(str(error)) from None
            raise

    def sync(self) -> None:
        self._finish()
        errors = self._failures.take_unreported()
        for lane in self._lanes.values():
            try:
                lane.session.sync()
            except OpstreamError as error:
                errors.append(error)
        for other in errors[1:]:
            errors[0].add_note(f"Also, {other}")
        if errors:
            raise errors[0]

    def time(self, command: OpIr | Run) -> float:
        """An op is timed on its runner, once its inputs are there. A replay is timed here, with all that crosses."""
        if not isinstance(command, OpIr) or self._placer.place(command).runner is None:
            return super().time(command)
        placed = self._placed(command)
        steps, seconds = iter(placed), 0.0
        try:
            for step, runner in steps:
                lane = self._gather(runner, step)
                self.submit(Batch(()))
                seconds += lane.session.time(step)
        finally:
            for step, runner in steps:  # Left over after a failure, which they pass on.
                self._give(runner, step)
            made = [tensor.id for step, _ in placed for tensor in step.outputs if tensor not in command.outputs]
            self.submit(Batch((), made), more=True)
        return seconds

    def failed_graphs(self, keys: Collection[int]) -> set[int]:
        self._finish()
        graphs = {key: self._graphs[key] for key in self._graphs.keys() & keys}
        failed = {key for key, found in graphs.items() if isinstance(found, Failure)}
        routed = {key: found.stages for key, found in graphs.items() if isinstance(found, _Routed)}
        for runner, lane in self._lanes.items():
            if owners := {part: key for key in routed for part, stage in routed[key] if stage.runner is runner}:
                failed.update(owners[part] for part in lane.session.failed_graphs(owners))
        return failed

    def usage(self) -> Usage:
        self._finish()
        waiting = Usage(
            0, len(self._waiting), sum(upload.array.nbytes for upload in self._waiting.values()), self._moved
        )
        parts = [attrs.astuple(lane.session.usage()) for lane in self._lanes.values()]
        return Usage(*map(sum, zip(attrs.astuple(waiting), *parts, strict=True)))

    def close(self) -> None:
        concurrent.futures.wait(self._running)
        self._running, self._alone, self._copies, self._waiting, self._graphs = [], None, {}, {}, {}
        with contextlib.ExitStack() as stack:  # Each is closed, whichever raises.
            for lane in self._lanes.values():
                stack.callback(lane.close)

    def _forked(self) -> None:
        """What the lanes' threads were doing is left half done in the child."""
        self._forked_at_work |= bool(self._running)
        self._running = []

    def _check_whole(self) -> None:
        if self._forked_at_work:
            raise ExecutionError("this process was forked while the client's runners were at work; make a new Client")

    def _finish(self, *, more: bool = False) -> None:
        """Waits for the lanes' threads, or does the work of the only lane that has any."""
        self._check_whole()
        if self._running:
            concurrent.futures.wait(self._running)
            running, self._running = self._running, []
            for future in running:
                future.result()
        if self._alone:
            self._alone.submit_alone(more=more)
            self._alone = None

    def _lane(self, runner: Runner) -> Lane:
        return self._lanes.get(runner) or self._lanes.setdefault(runner, Lane(opened(runner), self._failures))

    def _deal(self, command: Command) -> None:
        if type(command) is Run:
            self._deal_run(command)
        elif type(command) is Upload and self._placer.rules:
            self._waiting[command.tensor.id] = command
        elif isinstance(command, OpIr):
            self._deal_op(command)
        elif isinstance(command, Define):
            try:
                self._graphs[command.key] = self._routed(command)
            except OpstreamError as error:
                self._graphs[command.key] = Failure.of(command, error)
        elif isinstance(command, Forget):
            routed = self._graphs.pop(command.key, None)
            for key, stage in routed.stages if isinstance(routed, _Routed) else ():
                self._give(stage.runner, Forget(key))
        else:
            self._give(self._placer.default, command)

    def _give(self, runner: Runner, command: Command) -> None:
        self._gather(runner, command).add(command)

    def _gather(self, runner: Runner, command: Command) -> Lane:
        """Sends for whichever of a command's inputs have yet to get to a runner's lane, where its outputs will lie."""
        lane = self._lane(runner)
        for tensor in command.inputs:
            copies = self._copies.get(tensor.id) or self._copies.setdefault(tensor.id, [])
            if lane not in copies:
                if tensor.id in self._waiting:
                    lane.add(self._waiting[tensor.id])
                else:
                    lane.add(copies[0].export(tensor))
                    self._moved += tensor.nbytes
                copies.append(lane)
        for tensor in command.outputs:
            self._copies[tensor.id] = [lane]
        return lane

    def _placed(self, op: OpIr) -> Sequence[Placed]:
        decision = self._placer.place(op)
        if decision.fell_back and decision.runner and (op.name, decision.runner.name) not in self._logged:
            self._logged.add((op.name, decision.runner.name))
            log.warning(
                printable(f"{op.name} runs on {decision.runner.name} ({decision.reason}): {decision.objections}")
            )
        return decision.placed(op)

    def _deal_op(self, op: OpIr) -> None:
        try:
            placed = self._placed(op)
        except OpstreamError as error:
            self._give(self._placer.default, Fail(op.outputs, Failure.of(op, error)))
            return
        for step, runner in placed:
            self._give(runner, step)
            if step is not op:
                self._temporaries += [tensor.id for tensor in step.outputs if tensor not in op.outputs]

    def _fresh(self, tensors: Iterable[TensorIr]) -> dict[int, TensorIr]:
        """A handle for each of a graph's tensors, which lasts until the end of the batch."""
        handles = {tensor.id: TensorIr(temporary_handle(), tensor.shape, tensor.dtype) for tensor in tensors}
        self._temporaries += [handle.id for handle in handles.values()]
        return handles

    def _routed(self, command: Define) -> _Routed:
        inputs, outputs = list(command.graph.inputs.values()), list(command.graph.outputs.values())
        handles = {inner.id: outer for inner, outer in zip(inputs, command.inputs, strict=False)}
        ops = without_dead_ops(command.graph.ops, [tensor.id for tensor in outputs])
        once, rest = hoisted([step for op in ops for step in self._placed(op)], set(handles))
        for op, runner in once:
            handles.update(self._fresh(op.outputs))
            self._give(runner, op.rewired(lambda tensor: handles[tensor.id]))
        parts, free = staged(rest, handles, outputs, self._placer.default), inputs[len(command.inputs) :]
        if whole := len(parts) == 1 and {*parts[0].inputs} == {*free} and len(parts[0].outputs) == len(outputs):
            parts = [attrs.evolve(parts[0], inputs=tuple(free), outputs=tuple(outputs))]
        stages = [(next(self._keys), stage) for stage in parts]
        for key, stage in stages:
            self._give(
                stage.runner, Define(key, stage.graph(), tuple(handles[tensor.id] for tensor in stage.constants))
            )
        return _Routed(free, stages, outputs, whole)

    def _deal_run(self, command: Run) -> None:
        routed = self._graphs[command.key]
        if isinstance(routed, Failure):
            self._give(self._placer.default, Fail(command.outputs, attrs.evolve(routed)))
            return
        if routed.whole:
            key, stage = routed.stages[0]
            self._give(stage.runner, Run(key, command.inputs, command.outputs))
            return
        handles = {inner.id: outer for inner, outer in zip(routed.inputs, command.inputs, strict=True)}
        results = {inner.id: outer for inner, outer in zip(routed.outputs, command.outputs, strict=True)}
        for key, stage in routed.stages:
            outputs = ChainMap(results, self._fresh(tensor for tensor in stage.outputs if tensor.id not in results))
            inputs = tuple([handles[tensor.id] for tensor in stage.inputs])
            self._give(stage.runner, Run(key, inputs, tuple([outputs[tensor.id] for tensor in stage.outputs])))
            handles.update({tensor.id: outputs[tensor.id] for tensor in stage.outputs})
        for inner, outer in zip(routed.outputs, command.outputs, strict=True):
            if (first := results[inner.id]) is not outer:  # The graph gives one tensor twice.
                self._deal_copy(first, outer)

    def _deal_copy(self, source: TensorIr, target: TensorIr) -> None:
        """Gives a value a second handle where it lies, by a graph with no ops, which any runner can run."""
        runner = next(runner for runner, lane in self._lanes.items() if lane is self._copies[source.id][0])
        key, graph = next(self._keys), Graph((), {"x": source}, {"x": source})
        for command in (Define(key, graph, ()), Run(key, (source,), (target,)), Forget(key)):
            self._give(runner, command)
