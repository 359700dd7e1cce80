"""A session that dispatches each command to another runner's session."""

import concurrent.futures
import contextlib
import itertools
import logging
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

import attrs
import numpy as np

from ir import Graph, OpIr, OpstreamError, TensorIr
from ir.builder import temporary_handle
from ir.dtype import Array
from ir.passes.liveness import without_dead_ops
from ir.template import SizedGraph
from ir.text import printable
from runners.commands import Batch, Command, Define, Fail, Forget, Run, Upload
from runners.device_array import AnyArray, ArrayT
from runners.errors import BadRunnerError, ExecutionError, Failure, RemoteError
from runners.forks import after_fork
from runners.interrupts import interrupts_deferred
from runners.routing.failures import TransferFailures
from runners.routing.hoisting import SharedResults, hoist_constant_ops, recipes_of
from runners.routing.lane import Lane, start_all
from runners.routing.partitions import Partition, Placed, partitioned
from runners.routing.placement import Placer
from runners.runner import Runner
from runners.session import Session, Usage

log = logging.getLogger("opstream.routing")


@attrs.frozen
class _RoutedGraph:
    """A graph as partitions, each with its key on its runner. ``whole``: one has all its inputs and outputs."""

    recipes: Sequence[str]  # Of the hoisted results that it shares with other sizes.
    inputs: Sequence[TensorIr]
    partitions: Sequence[tuple[int, Partition]]
    outputs: Sequence[TensorIr]
    whole: bool


def opened(runner: Runner) -> Session:
    try:
        return runner.open()
    except OpstreamError:
        raise
    except Exception as error:
        raise BadRunnerError(printable(f"the runner {runner.name} cannot be opened: {error!r}")) from error


class RoutingSession(Session):
    """Tracks which runners have a copy of each tensor. A copy has the tensor's own handle, and is freed with it."""

    def __init__(self, placer: Placer) -> None:
        self._placer = placer
        self._lanes: dict[Runner, Lane] = {}
        self._copies: dict[int, list[Lane]] = {}
        self._unplaced: dict[int, Upload] = {}  # Uploads that no op has read yet, and so have no runner.
        self._graphs: dict[int, _RoutedGraph | Failure] = {}
        self._shared = SharedResults()
        self._keys = itertools.count()
        self._temporaries: list[int] = []
        self._running: list[concurrent.futures.Future[None]] = []
        self._inline_lane: Lane | None = None  # The only lane with work, which the caller's thread runs.
        self._logged: set[tuple[str, str]] = set()
        self._moved = 0
        self._failures = TransferFailures()
        self._forked_while_busy = False
        after_fork(self, RoutingSession._forked)
        try:
            for runner in (placer.default, *(rule.runner for rule in placer.rules)):
                self._lane(runner)
        except BaseException:
            self.close()
            raise
        self.batch_size = min(lane.session.batch_size for lane in self._lanes.values())

    def submit(self, batch: Batch, *, more: bool = False) -> None:
        self._check_not_forked()
        with interrupts_deferred():  # A batch that is half dispatched could not be resumed.
            batch.taken = True
            for command, *_ in reversed(list(batch.needed(set(batch.dropped)))):  # Dead ops must cause no transfers.
                self._dispatch(command)
            gone = [*batch.dropped, *self._temporaries]
            for handle in gone:
                self._unplaced.pop(handle, None)
                for lane in self._copies.pop(handle, ()):
                    lane.drop(handle)
            for handle in self._unplaced.keys() & self._copies.keys() if self._unplaced else ():
                del self._unplaced[handle]
            self._temporaries.clear()
            busy = [lane for lane in self._lanes.values() if lane.has_work]
            if len(busy) > 1 or self._running:
                self._running += start_all(busy)
                self._inline_lane = None
            elif busy:
                self._inline_lane = busy[0]
        try:
            self._finish(more=more)
        finally:
            self._failures.forget(gone)

    def read(self, tensor: TensorIr) -> Array:
        self._finish()
        if tensor.id in self._unplaced:
            array = np.asarray(self._unplaced[tensor.id].array).view()
            array.setflags(write=False)
            return array
        return self._taken(tensor, self._copies[tensor.id][0].session.read)

    def export(self, tensor: TensorIr) -> AnyArray:
        """A tensor that no runner has yet goes to the default one, unless both are on the host."""
        self._finish()
        if upload := self._unplaced.get(tensor.id):
            if isinstance(upload.array, np.ndarray) and not self._placer.default.device_memory:
                return self.read(tensor)
            self._enqueue(self._placer.default, upload)
            self.submit(Batch(()), more=True)
        return self._taken(tensor, self._copies[tensor.id][0].session.export)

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
        """An op is timed on its runner, once its inputs are there. A replay is timed here, with its transfers."""
        if not isinstance(command, OpIr) or self._placer.place(command).runner is None:
            return super().time(command)
        placed = self._placed(command)
        steps, seconds = iter(placed), 0.0
        try:
            for step, runner in steps:
                lane = self._transfer_inputs(runner, step)
                self.submit(Batch(()))
                seconds += lane.session.time(step)
        finally:
            for step, runner in steps:  # Left over after a failure, which they pass on.
                self._enqueue(runner, step)
            made = [tensor.id for step, _ in placed for tensor in step.outputs if tensor not in command.outputs]
            self.submit(Batch((), made), more=True)
        return seconds

    def failed_graphs(self, keys: Collection[int]) -> set[int]:
        self._finish()
        graphs = {key: self._graphs[key] for key in self._graphs.keys() & keys}
        failed = {key for key, found in graphs.items() if isinstance(found, Failure)}
        routed = {key: found.partitions for key, found in graphs.items() if isinstance(found, _RoutedGraph)}
        for runner, lane in self._lanes.items():
            if owners := {inner: key for key in routed for inner, part in routed[key] if part.runner is runner}:
                failed.update(owners[inner] for inner in lane.session.failed_graphs(owners))
        return failed

    def usage(self) -> Usage:
        self._finish()
        sizes = [upload.array.nbytes for upload in self._unplaced.values()]
        own = Usage(0, len(sizes), sum(sizes), self._moved)
        parts = [own, *(lane.session.usage() for lane in self._lanes.values())]
        return Usage(*map(sum, zip(*map(attrs.astuple, parts), strict=True)))

    def close(self) -> None:
        concurrent.futures.wait(self._running)
        self._running, self._inline_lane, self._copies, self._unplaced, self._graphs = [], None, {}, {}, {}
        with contextlib.ExitStack() as stack:  # Each is closed, whichever raises.
            for lane in self._lanes.values():
                stack.callback(lane.close)

    def _taken(self, tensor: TensorIr, read: Callable[[TensorIr], ArrayT]) -> ArrayT:
        try:
            return read(tensor)
        except OpstreamError as error:
            self._failures.raised(tensor.id, error)
            if self._failures.is_lost_server(error):
                raise RemoteError(str(error)) from None
            raise

    def _forked(self) -> None:
        """What the lanes' threads were doing is left half done in the child."""
        self._forked_while_busy |= bool(self._running)
        self._running = []

    def _check_not_forked(self) -> None:
        if self._forked_while_busy:
            raise ExecutionError("this process was forked while the client's runners were at work; make a new Client")

    def _finish(self, *, more: bool = False) -> None:
        """Waits for the lanes' threads, or does the work of the only lane that has any."""
        self._check_not_forked()
        if self._running:
            concurrent.futures.wait(self._running)
            running, self._running = self._running, []
            for future in running:
                future.result()
        if self._inline_lane:
            self._inline_lane.submit_inline(more=more)
            self._inline_lane = None

    def _lane(self, runner: Runner) -> Lane:
        return self._lanes.get(runner) or self._lanes.setdefault(runner, Lane(opened(runner), self._failures))

    def _dispatch(self, command: Command) -> None:
        if type(command) is Run:
            self._dispatch_run(command)
        elif type(command) is Upload and self._placer.rules:
            self._unplaced[command.tensor.id] = command
        elif isinstance(command, OpIr):
            self._dispatch_op(command)
        elif isinstance(command, Define):
            try:
                self._graphs[command.key] = self._routed(command)
            except OpstreamError as error:
                self._graphs[command.key] = Failure.of(command, error)
        elif isinstance(command, Forget):
            if isinstance(routed := self._graphs.pop(command.key, None), _RoutedGraph):
                self._temporaries += self._shared.release(routed.recipes)
                for key, part in routed.partitions:
                    self._enqueue(part.runner, Forget(key))
        else:
            self._enqueue(self._placer.default, command)

    def _enqueue(self, runner: Runner, command: Command) -> None:
        self._transfer_inputs(runner, command).add(command)

    def _transfer_inputs(self, runner: Runner, command: Command) -> Lane:
        """Schedules transfers of the inputs that ``runner`` lacks, and records that it will have the outputs."""
        lane = self._lane(runner)
        for tensor in command.inputs:
            copies = self._copies.get(tensor.id) or self._copies.setdefault(tensor.id, [])
            if lane not in copies:
                if tensor.id in self._unplaced:
                    lane.add(self._unplaced[tensor.id])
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

    def _dispatch_op(self, op: OpIr) -> None:
        try:
            placed = self._placed(op)
        except OpstreamError as error:
            self._enqueue(self._placer.default, Fail(op.outputs, Failure.of(op, error)))
            return
        for step, runner in placed:
            self._enqueue(runner, step)
            if step is not op:
                self._temporaries += [tensor.id for tensor in step.outputs if tensor not in op.outputs]

    def _temporaries_for(self, tensors: Iterable[TensorIr]) -> dict[int, TensorIr]:
        """A handle for each of a graph's tensors, which lasts until the end of the batch."""
        handles = {tensor.id: TensorIr(temporary_handle(), tensor.shape, tensor.dtype) for tensor in tensors}
        self._temporaries += [handle.id for handle in handles.values()]
        return handles

    def _routed(self, command: Define) -> _RoutedGraph:
        inputs, outputs = list(command.graph.inputs.values()), list(command.graph.outputs.values())
        handles = {inner.id: outer for inner, outer in zip(inputs, command.inputs, strict=False)}
        ops = without_dead_ops(command.graph.ops, [tensor.id for tensor in outputs])
        once, rest = hoist_constant_ops([step for op in ops for step in self._placed(op)], constants := set(handles))
        parts, free = partitioned(rest, constants, outputs, self._placer.default), inputs[len(command.inputs) :]
        wanted = {tensor.id for part in parts for tensor in part.constants} - handles.keys()
        recipes = recipes_of(once, handles) if isinstance(command.graph, SizedGraph) else {}
        shared = {inner: recipes[inner] for inner in wanted & recipes.keys()}
        self._hoist(once, wanted, shared, handles)
        if whole := len(parts) == 1 and {*parts[0].inputs} == {*free} and len(parts[0].outputs) == len(outputs):
            parts = [attrs.evolve(parts[0], inputs=tuple(free), outputs=tuple(outputs))]
        partitions = [(next(self._keys), part) for part in parts]
        for key, part in partitions:
            bound = tuple(handles[tensor.id] for tensor in part.constants)
            self._enqueue(part.runner, Define(key, part.graph(type(command.graph)), bound))
        return _RoutedGraph(list(shared.values()), free, partitions, outputs, whole)

    def _hoist(
        self, once: Sequence[Placed], wanted: set[int], shared: Mapping[int, str], handles: dict[int, TensorIr]
    ) -> None:
        """Adds the ``wanted`` results of those ops to ``handles``. Another size may have made the ``shared`` ones."""
        known = {
            inner: self._shared.handles[recipe] for inner, recipe in shared.items() if recipe in self._shared.handles
        }
        needed = set(map(id, without_dead_ops([op for op, _ in once], wanted - known.keys())))
        for op, runner in once:
            if id(op) in needed:
                handles.update(self._temporaries_for(op.outputs))
                self._enqueue(runner, op.rewired(lambda tensor: handles[tensor.id]))
        handles.update(known)
        handles.update({inner: self._shared.hold(recipe, handles[inner]) for inner, recipe in shared.items()})
        lasting = {handles[inner].id for inner in shared}
        self._temporaries = [handle for handle in self._temporaries if handle not in lasting]

    def _dispatch_run(self, command: Run) -> None:
        routed = self._graphs[command.key]
        if isinstance(routed, Failure):
            self._enqueue(self._placer.default, Fail(command.outputs, attrs.evolve(routed)))
            return
        if routed.whole:
            key, part = routed.partitions[0]
            self._enqueue(part.runner, Run(key, command.inputs, command.outputs))
            return
        handles = {inner.id: outer for inner, outer in zip(routed.inputs, command.inputs, strict=True)}
        results = {inner.id: outer for inner, outer in zip(routed.outputs, command.outputs, strict=True)}
        for key, part in routed.partitions:
            outputs = self._temporaries_for(tensor for tensor in part.outputs if tensor.id not in results) | results
            inputs = tuple([handles[tensor.id] for tensor in part.inputs])
            self._enqueue(part.runner, Run(key, inputs, tuple([outputs[tensor.id] for tensor in part.outputs])))
            handles.update({tensor.id: outputs[tensor.id] for tensor in part.outputs})
        for inner, outer in zip(routed.outputs, command.outputs, strict=True):
            if (first := results[inner.id]) is not outer:  # The graph returns one tensor twice.
                self._dispatch_copy(first, outer)

    def _dispatch_copy(self, source: TensorIr, target: TensorIr) -> None:
        """Gives a value a second handle on its runner, by a graph with no ops, which any runner can run."""
        runner = next(runner for runner, lane in self._lanes.items() if lane is self._copies[source.id][0])
        key, graph = next(self._keys), Graph((), {"x": source}, {"x": source})
        for command in (Define(key, graph, ()), Run(key, (source,), (target,)), Forget(key)):
            self._enqueue(runner, command)
