"""A plan as a function from tensors to tensors, which is what a CUDA graph or a compiler needs."""

from collections.abc import Container, Sequence

import torch
from torch import Tensor

from ir import Graph
from runners.interpreter import Failures, Values
from runners.plan import Plan
from runners.torch.faults import ErrorLog, log_errors, record_of, with_errors


class GraphFunction:
    """Its results are the outputs and then, if any op can fail, a table of error records.

    The table has a row for each output, and then the rows for the session's log. The failures that inputs carry go
    around the function, to the outputs that depend on them.

    Attributes:
        inputs: The handles of the graph's inputs that are not constants, and that an output depends on.
        outputs: The handles of its outputs, each once.
    """

    def __init__(self, graph: Graph, constants: Container[int], device: torch.device) -> None:
        sources = {tensor.id: {tensor.id} for tensor in graph.inputs.values() if tensor.id not in constants}
        for op in graph.ops:
            reached = set[int]().union(*(sources.get(tensor.id, ()) for tensor in op.inputs))
            sources.update({tensor.id: reached for tensor in op.outputs})
        self.outputs = list(dict.fromkeys(tensor.id for tensor in graph.outputs.values()))
        self.inputs = sorted(set[int]().union(*(sources.get(handle, ()) for handle in self.outputs)))
        depends = [[handle in sources.get(output, ()) for handle in self.inputs] for output in self.outputs]
        self._depends = torch.tensor(depends, dtype=torch.bool, device=device)
        self._no_error = torch.zeros(2, dtype=torch.int64, device=device)

    def results(self, plan: Plan, values: Values) -> list[Tensor]:
        """Runs ``plan`` on values that carry no records."""
        failures: Failures = {}
        with (log := ErrorLog()).open():
            plan.run(values, failures)
        for failure in failures.values():
            raise failure.error()
        outputs = [values[handle] for handle in self.outputs]
        if not log.blocks:
            return outputs
        return [*outputs, torch.cat([_stacked(outputs, log.blocks[0].new_zeros(2)), *log.blocks])]

    def inherited(self, values: Values) -> Tensor | None:
        """For each output, the first failure of the inputs that it depends on. None if no input can have failed."""
        inputs = [values[handle] for handle in self.inputs]
        if all(record_of(value) is None for value in inputs):
            return None
        records = _stacked(inputs, self._no_error)
        failed, first = (self._depends & (records[:, 0] != 0)).max(1)
        return records.index_select(0, first) * failed[:, None]

    def deliver(self, results: Sequence[Tensor], inherited: Tensor | None, values: Values) -> None:
        """Leaves the outputs in ``values``, each with its record."""
        count, records = len(self.outputs), inherited
        outputs = results[:count]
        for table in results[count:]:
            log_errors(table[count:])
            records = table[:count] if records is None else torch.where(records[:, :1] != 0, records, table[:count])
        if records is not None:
            outputs = [with_errors(output, [record]) for output, record in zip(outputs, records.unbind(), strict=True)]
        values.update(zip(self.outputs, outputs, strict=True))


def _stacked(tensors: Sequence[Tensor], no_error: Tensor) -> Tensor:
    return torch.stack([no_error if record is None else record for record in map(record_of, tensors)])
