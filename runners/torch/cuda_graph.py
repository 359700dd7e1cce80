"""Replaying a plan as one CUDA graph."""

import logging
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from torch import Tensor

from ir import OpIr
from runners.interpreter import Failures, Values
from runners.plan import Plan
from runners.torch.faults import ErrorLog, log_errors, record_of, with_errors

T = TypeVar("T")

_WARM_UPS = 2
_log = logging.getLogger(__name__)


def capture(work: Callable[[], T], device: torch.device) -> tuple[Callable[[], None], T]:
    """A function that launches the kernels of ``work`` again, and the tensors that it then fills."""
    with torch.cuda.device(device):
        graph, main, side = torch.cuda.CUDAGraph(), torch.cuda.current_stream(), torch.cuda.Stream()  # type: ignore[no-untyped-call]
        side.wait_stream(main)
        try:
            with torch.cuda.stream(side):
                work()  # Libraries make their workspaces for each stream, which they cannot do during capture.
                graph.capture_begin(capture_error_mode="thread_local")
                try:
                    return graph.replay, work()
                finally:
                    graph.capture_end()
        finally:
            main.wait_stream(side)


class CudaGraphPlan:
    """Runs ``steps`` to warm up, and from then on a capture of them, unless that cannot be made."""

    def __init__(
        self, steps: Plan, ops: Sequence[OpIr], inputs: Sequence[int], outputs: Sequence[int], device: torch.device
    ) -> None:
        self.op_count = steps.op_count
        self._steps, self._device = steps, device
        sources = {handle: {handle} for handle in inputs}
        for op in ops:
            reached = set[int]().union(*(sources.get(tensor.id, ()) for tensor in op.inputs))
            sources.update({tensor.id: reached for tensor in op.outputs})
        self._sources = {handle: sorted(sources.get(handle, ())) for handle in outputs}
        self._used = set[int]().union(*self._sources.values())
        self._runs = 0
        self._launch: Callable[[], None] | None = None
        self._inputs: Values = {}
        self._outputs: Values = {}
        self._records: list[Tensor] = []

    def run(self, values: Values, failures: Failures) -> None:
        if not failures:
            self._runs += 1
            if self._runs == _WARM_UPS + 1:
                self._capture(values)
        if failures or self._launch is None:
            self._steps.run(values, failures)
            return
        for handle, static in self._inputs.items():
            static.copy_(values[handle])
        self._launch()
        for records in self._records:
            log_errors(records.clone())
        values.update({handle: self._result(handle, values) for handle in self._outputs})

    def _result(self, handle: int, values: Values) -> Tensor:
        """A copy of an output, since the next launch writes over it."""
        own = record_of(self._outputs[handle])
        inherited = [record_of(values[source]) for source in self._sources[handle]]
        return with_errors(self._outputs[handle].clone(), [*inherited, None if own is None else own.clone()])

    def _capture(self, values: Values) -> None:
        try:
            self._inputs = {handle: values[handle].clone() for handle in self._used}
            self._launch, (self._outputs, self._records) = capture(self._work, self._device)
        except Exception as error:
            _log.warning("a replay could not be captured as a CUDA graph, and runs op by op: %s", str(error))
            self._inputs = {}

    def _work(self) -> tuple[Values, list[Tensor]]:
        values, log = dict(self._inputs), ErrorLog()
        failures: Failures = {}
        with log.open():
            self._steps.run(values, failures)
        for failure in failures.values():
            raise failure.error()
        return {handle: values[handle] for handle in self._sources}, [torch.cat(log.blocks)] if log.blocks else []
