"""A session whose values are in this process."""

import collections
import functools
import math
import operator
import time
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, TypeAlias

import attrs
import numpy as np

from ir import Graph, OpIr, TensorIr
from ir.dtype import Array
from ir.template import Binding, Template
from ir.weights import cache_of
from runners.commands import Batch, Command, Define, Fail, Forget, Run, Upload
from runners.device_array import AnyArray
from runners.errors import MAX_UNREPORTED, ExecutionError, Failure
from runners.interpreter import Failures, Step, Values, interpret
from runners.interrupts import interrupts_deferred
from runners.plan import Plan
from runners.session import Session, Usage
from runners.table import KernelTable

Prepare: TypeAlias = Callable[[Graph, Values], Plan]
PrepareTemplate: TypeAlias = Callable[[Graph, Values], Callable[[Binding], Plan] | None]
"""Does for a graph with named sizes what holds for all of them, if it can. That leaves little to do for each size."""


@attrs.frozen
class _Prepared:
    """It keeps the original ``weights``, so that equal ones can share what the plan has derived from them."""

    plan: Plan
    inputs: list[int]
    outputs: list[int]
    weights: Values
    failed_constants: Failures


class LocalSession(Session):
    """Runs each batch as it comes. What Ctrl-C cuts short is resumed by the next call."""

    def __init__(self, table: KernelTable, prepare: Prepare, prepare_template: PrepareTemplate | None = None) -> None:
        self._table, self._prepare, self._prepare_template = table, prepare, prepare_template
        self._templates = weakref.WeakKeyDictionary[Template, Callable[[Binding], Plan] | None]()
        self._share = cache_of(table).upload
        self._values: Values = {}
        self._failures: Failures = {}
        self._unreported: dict[Failure, None] = {}
        self._prepared: dict[int, _Prepared | Failure] = {}
        self._batches: collections.deque[Batch] = collections.deque()
        self._steps: list[Step] | None = None
        self._executed = 0

    def submit(self, batch: Batch, *, more: bool = False) -> None:
        batch.taken = True
        self._batches.append(batch)
        self._drain()

    def read(self, tensor: TensorIr) -> Array:
        self._drain()
        if tensor.id in self._failures:
            raise self._failures[tensor.id].error()
        try:
            array = self._table.download(self._values[tensor.id]).view()
        except Exception as error:
            raise Failure.of(f"reading {tensor}", error).error() from error
        array.setflags(write=False)
        return array

    def sync(self) -> None:
        self._drain()
        self._wait()
        waiting = [failure for failure in self._unreported if not failure.reported]
        self._unreported.clear()
        if waiting:
            error = waiting[0].error()
            for failure in waiting[1:]:
                failure.reported = True
                error.add_note(f"Also, {failure.message}")
            raise error

    def time(self, command: OpIr | Run) -> float:
        self._drain()
        steps = self._lower(Batch([command]))
        try:
            with self._table.running():
                self._table.wait()
                start = time.perf_counter()
                interpret(steps, self._values, self._failures)
                self._table.wait()
                seconds = time.perf_counter() - start
        except Exception as error:
            failure = Failure.of(command, error)
            self._fail_all(steps, iter(()), failure)
            raise failure.error() from error
        self._settle(())
        return seconds

    def failed_graphs(self, keys: Collection[int]) -> set[int]:
        self._drain()
        found = {key: self._prepared[key] for key in self._prepared.keys() & keys}
        return {key for key, prepared in found.items() if isinstance(prepared, Failure) or prepared.failed_constants}

    def usage(self) -> Usage:
        sizes = [_size_of(value) for value in self._values.values()]
        return Usage(self._executed, len(sizes), sum(sizes))

    def close(self) -> None:
        for held in (self._values, self._failures, self._unreported, self._prepared, self._templates, self._batches):
            held.clear()
        self._steps = None

    def _wait(self) -> None:
        try:
            self._table.wait()
        except Exception as error:
            raise Failure.of(f"waiting for the runner {self._table.name}", error).error() from error

    def _drain(self) -> None:
        while self._batches:
            if self._steps is None:
                self._steps = self._lower(self._batches[0])
            remaining = iter(self._steps)
            try:
                with self._table.running():
                    interpret(remaining, self._values, self._failures)
            except Exception as error:  # Not a kernel's, which ``interpret`` catches, but that of their context.
                self._fail_all(self._steps, remaining, Failure.of(f"{self._table.name}.running()", error))
            except BaseException:
                self._steps = self._unfinished(self._steps, len(self._steps) - operator.length_hint(remaining))
                raise
            self._steps = None
            self._settle(self._batches.popleft().dropped)

    def _fail_all(self, steps: list[Step], remaining: Iterator[Step], failure: Failure) -> None:
        """Fails what the steps compute or prepare. Those of the ``remaining`` that need no kernel still run."""
        for *_, command in steps:
            if isinstance(command, Define):
                self._prepared[command.key] = attrs.evolve(failure)
            elif isinstance(command, OpIr | Run):
                for tensor in command.outputs:
                    self._values.pop(tensor.id, None)
                    self._failures.setdefault(tensor.id, failure)
        others = [step for step in remaining if isinstance(step[-1], Upload | Forget | Fail)]
        interpret(others, self._values, self._failures)

    def _unfinished(self, steps: list[Step], begun: int) -> list[Step]:
        if begun and not any(t.id in self._values or t.id in self._failures for t in steps[begun - 1][-1].outputs):
            return steps[begun - 1 :]
        return steps[begun:]

    def _settle(self, dropped: Iterable[int]) -> None:
        """Notes new failures for ``sync``, and forgets dropped handles."""
        if self._failures:
            self._note(self._failures.values())
            for handle in dropped:
                self._failures.pop(handle, None)
        for handle in self._values.keys() & dropped:
            del self._values[handle]

    def _note(self, failures: Iterable[Failure]) -> None:
        waiting = [failure for failure in (*self._unreported, *failures) if not failure.reported]
        self._unreported = dict.fromkeys(list(dict.fromkeys(waiting))[:MAX_UNREPORTED])

    def _lower(self, batch: Batch) -> list[Step]:
        unneeded = set(batch.dropped)
        steps: list[Step] = []
        bind = self._table.bind_op
        for command, sources, targets, frees in batch.needed(unneeded):
            if isinstance(command, OpIr):
                self._executed += 1
                try:
                    call = bind(command)
                except Exception as error:  # From the runner's ``declines``.
                    call = functools.partial(_raise, error)
                steps.append((call, sources, targets, frees, command))
            elif isinstance(command, Upload):
                steps.append((functools.partial(self._upload, command.array), (), targets, frees, command))
            else:  # These look at their own inputs, since a failed one need not fail every output.
                steps.append((functools.partial(self._execute, command, frees), (), (), frees, command))
        for handle in unneeded:
            self._values.pop(handle, None)
        return steps[::-1]

    def _upload(self, array: AnyArray) -> Any:
        return self._share(np.asarray(array), self._table.upload, self._table.download)

    def _execute(self, command: Command, frees: Collection[int]) -> None:
        if type(command) is Run:
            prepared = self._prepared[command.key]
            if isinstance(prepared, Failure):
                self._failures.update(dict.fromkeys([tensor.id for tensor in command.outputs], attrs.evolve(prepared)))
            elif self._is_consumed(prepared, command, frees):
                with interrupts_deferred():  # Without its inputs, the replay could not be resumed.
                    self._run(prepared, command, frees)
            else:
                self._run(prepared, command, ())
        elif type(command) is Define:
            self._define(command)
        elif type(command) is Forget:
            self._prepared.pop(command.key, None)
        elif type(command) is Fail:
            self._failures.update({tensor.id: command.failure for tensor in command.outputs})

    def _is_consumed(self, prepared: _Prepared, command: Run, frees: Collection[int]) -> bool:
        """Whether the plan could write over some of the inputs that are dropped after this replay."""
        if (consumes := getattr(prepared.plan, "consumes", None)) is None:
            return False
        dropped, pairs = self._values.keys() & frees, zip(prepared.inputs, command.inputs, strict=False)
        return bool(consumes({handle: self._values[tensor.id] for handle, tensor in pairs if tensor.id in dropped}))

    def _gather(self, inner: Iterable[int], outer: Iterable[TensorIr]) -> tuple[Values, Failures]:
        """The values and failures of this session's handles ``outer``, under a graph's ids ``inner``."""
        values, failures = {}, {}
        for handle, tensor in zip(inner, outer, strict=False):
            if tensor.id in self._failures:
                failures[handle] = self._failures[tensor.id]
            else:
                values[handle] = self._values[tensor.id]
        return values, failures

    def _define(self, command: Define) -> None:
        graph = command.source.template.graph if isinstance(command.source, Binding) else command.source
        inputs, outputs = ([tensor.id for tensor in named.values()] for named in (graph.inputs, graph.outputs))
        try:
            constants, failures = self._gather(inputs, command.inputs)
            plan = self._from_template(command.source, constants) or self._prepare(command.graph, dict(constants))
            self._prepared[command.key] = _Prepared(plan, inputs[len(command.inputs) :], outputs, constants, failures)
        except Exception as error:
            self._prepared[command.key] = Failure.of(command, error)

    def _from_template(self, source: Graph | Binding, constants: Values) -> Plan | None:
        if not (isinstance(source, Binding) and self._prepare_template):
            return None
        if source.template not in self._templates:
            self._templates[source.template] = self._prepare_template(source.template.graph, dict(constants))
        plans = self._templates[source.template]
        return plans and plans(source)

    def _run(self, prepared: _Prepared, command: Run, donated: Collection[int]) -> None:
        """The session lets go of the ``donated`` handles first, so that the plan can tell that it alone has them."""
        targets = [tensor.id for tensor in command.outputs]
        values, failures = self._gather(prepared.inputs, command.inputs)
        for handle in donated:
            self._values.pop(handle, None)
        failures |= prepared.failed_constants
        inherited = next(iter(failures.values())) if failures else None
        try:
            prepared.plan.run(values, failures)
            for handle in prepared.outputs:
                if handle not in values and handle not in failures:
                    raise ExecutionError(f"the plan of the runner {self._table.name} gave no value for the id {handle}")
        except Exception as error:
            failures = dict.fromkeys(prepared.outputs, inherited or Failure.of(command, error))
        pairs = list(zip(targets, prepared.outputs, strict=True))
        self._executed += prepared.plan.op_count
        self._values.update({target: values[handle] for target, handle in pairs if handle not in failures})
        self._failures.update({target: failures[handle] for target, handle in pairs if handle in failures})


def _raise(error: Exception, *values: Any) -> None:
    raise error


def _size_of(value: Any) -> int:
    """The bytes of a runner's value, or 0 if it is not like an array."""
    return int(math.prod(getattr(value, "shape", ())) * getattr(value, "itemsize", 0))
