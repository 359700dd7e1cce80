"""Replaying a plan as one CUDA graph."""

import logging
import weakref
from collections.abc import Callable, Collection

import attrs
import torch
from torch import Tensor

from runners.interpreter import Failures, Values
from runners.plan import Plan
from runners.torch.capturing import EXCLUSIVE, capture
from runners.torch.faults import record_of, with_errors
from runners.torch.function import GraphFunction
from runners.torch.state import StateBuffers

_WARM_UPS = 2
_MAX_MISSES = 3  # Replays that run op by op because the state's buffers are still in use.
_MISSES_FORGIVEN = 1 / 16  # For each one that does not.
_log = logging.getLogger("opstream.torch")


@attrs.frozen
class _CudaGraph:
    """A capture, which reads ``buffers`` and fills ``results``."""

    launch: Callable[[], None]
    buffers: Values
    results: list[Tensor]
    state: StateBuffers

    def run(self, values: Values) -> list[Tensor]:
        for handle, buffer in self.buffers.items():
            if handle in values:
                buffer.copy_(values[handle])
        self.launch()
        lent = self.state.lend_outputs()
        return [lent[position] if position in lent else result.clone() for position, result in enumerate(self.results)]


class CudaGraphPlan:
    """Runs ``steps`` to warm up, and from then on a capture of them, unless that cannot be made.

    A capture reads and writes buffers of its own, so inputs are copied in and outputs are copied out. State is not:
    that is an output which came back as an input of the next replay.

    Args:
        owned: The inputs that ``steps`` writes over.
    """

    def __init__(self, steps: Plan, function: GraphFunction, owned: Collection[int], device: torch.device) -> None:
        self.op_count = steps.op_count
        self._steps, self._function, self._owned, self._device = steps, function, owned, device
        self._graph: _CudaGraph | None = None
        self._runs, self._misses = 0, 0.0
        self._may_capture = self._may_lend = True
        self._last_outputs = weakref.WeakValueDictionary[int, Tensor]()

    def consumes(self, dropped: Values) -> bool:
        """Asks the session to let go of the inputs that it would free after the replay."""
        return bool(self._graph and self._graph.state.inputs)

    def run(self, values: Values, failures: Failures) -> None:
        if self._graph and not failures:
            inherited = self._function.inherited(values)
            if self._graph.state.reclaim(values):
                self._misses = max(self._misses - _MISSES_FORGIVEN, 0)
                self._function.deliver(self._graph.run(values), inherited, values)
                return
            self._misses += 1
            if self._misses >= _MAX_MISSES:
                _log.info("the program keeps a graph's old states, so its replays will copy the state from now on")
                self._graph, self._may_lend = None, False
        self._run_steps(values, failures)

    def _run_steps(self, values: Values, failures: Failures) -> None:
        wants_capture = self._may_capture and not (self._graph or failures)
        inputs = {handle: values[handle] for handle in self._function.inputs} if wants_capture else {}
        for handle in values.keys() & self._owned:
            copy = values[handle].clone(memory_format=torch.contiguous_format)
            values[handle] = with_errors(copy, [record_of(values[handle])])
        self._steps.run(values, failures)
        if not wants_capture or failures:
            return
        self._runs += 1
        # If another thread is capturing or compiling, a later replay tries again.
        if self._runs >= _WARM_UPS and EXCLUSIVE.lock.acquire(blocking=False):
            try:
                self._graph = self._captured(inputs)
            except Exception as error:
                _log.warning("a replay could not be captured as a CUDA graph, and runs op by op: %s", str(error))
                self._may_capture = False
            finally:
                EXCLUSIVE.lock.release()
        self._last_outputs.update(enumerate(map(values.__getitem__, self._function.outputs)))

    def _captured(self, inputs: Values) -> _CudaGraph:
        positions = {id(output): position for position, output in self._last_outputs.items()}
        fed_back = {positions[id(value)]: handle for handle, value in inputs.items() if id(value) in positions}
        torch.cuda.empty_cache()  # A capture has a pool of its own, and cannot use what the warm-ups have freed.
        buffers = {handle: value.new_empty(value.shape) for handle, value in inputs.items()}
        state = StateBuffers(fed_back if self._may_lend else {}, buffers)
        launch, results = capture(lambda: state.store(self._function.results(self._steps, dict(buffers))), self._device)
        return _CudaGraph(launch, buffers, results, state)
