"""Finds bugs in fusion and folding, which show only when a runner replays several ops together."""

import bisect
import math
from collections.abc import Mapping, Sequence

import attrs
import numpy as np

from ir import CeilOpIr, FloorOpIr, Graph, OpIr, RoundOpIr, SignOpIr, TensorIr, TruncOpIr
from ir.dtype import Array
from ir.passes.liveness import without_dead_ops
from router.client import Client
from router.tools.mismatch import Mismatch, Tolerance
from router.tools.stepping import Stepper, run_graph, run_op
from router.tools.subgraph import external_inputs, subgraph

_MAX_SLACK = 4
_STEPS = CeilOpIr, FloorOpIr, RoundOpIr, SignOpIr, TruncOpIr


@attrs.frozen
class FusionFault:
    """``ops``, which ``reproducer`` holds, give different results when replayed together and when run one by one.

    Attributes:
        is_tie: The last op is a step function, and differs only where its input is within the tolerance of a step.
            That is no fault, but the two runs part there.
    """

    ops: Sequence[OpIr]
    mismatch: Mismatch
    reproducer: Graph
    is_tie: bool


class FusionSearch:
    """Compares a runner's replay with its own op-by-op results, so that differences between runners do not matter."""

    def __init__(self, client: Client, graph: Graph, inputs: Mapping[str, Array], tolerance: Tolerance) -> None:
        self._client, self._graph, self._inputs, self._tolerance = client, graph, inputs, tolerance

    def find(self) -> FusionFault | None:
        outputs = list(self._graph.outputs.values())
        ops = without_dead_ops(self._graph.ops, [tensor.id for tensor in outputs])
        if not ops or (fault := self._try(ops, 0, len(ops), outputs)) is None:
            return None
        # Find the shortest failing prefix, keep only the wrong value's ancestors, then find the shortest suffix.
        end = bisect.bisect_left(range(len(ops)), True, 1, key=lambda end: bool(self._try(ops, 0, end, outputs)))
        fault = self._try(ops, 0, end, outputs) or fault
        ancestors = without_dead_ops(ops[:end], [self._wrong.id])
        if self._try(ancestors, 0, len(ancestors), [wrong := self._wrong]):
            ops, outputs, end = ancestors, [wrong], len(ancestors)
        start = bisect.bisect_left(range(end), True, 1, key=lambda start: not self._try(ops, start, end, outputs)) - 1
        return self._try(ops, start, end, outputs) or fault

    def _try(self, ops: Sequence[OpIr], start: int, end: int, outputs: Sequence[TensorIr]) -> FusionFault | None:
        """Replays ``ops[start:end]`` on its op-by-op inputs, and checks each result that is used later."""
        window = ops[start:end]
        used = {tensor.id for tensor in (*outputs, *(tensor for op in ops[end:] for tensor in op.inputs))}
        results = [tensor for op in window for tensor in op.outputs if tensor.id in used]
        keep = [tensor.id for tensor in (*results, *external_inputs(window), *window[-1].inputs)]
        stepper = Stepper(attrs.evolve(self._graph, ops=ops[:end], outputs={}), self._inputs, keep).run(self._client)
        part = subgraph(self._graph, list(map(_without_step, window)), results, stepper.__getitem__)
        replayed = run_graph(self._client, part, {})
        through = list({tensor.dtype for op in window for tensor in op.outputs})
        for tensor, (name, value) in zip(results, part.expected.items(), strict=True):
            mismatch = Mismatch.of(value.numpy(), replayed[name].numpy())
            if not self._tolerance.allows(mismatch, through, slack=min(math.sqrt(len(window)), _MAX_SLACK)):
                self._wrong = tensor
                is_tie = self._is_tie(window[-1], stepper, tensor, replayed[name].numpy())
                return FusionFault(window, mismatch, part, is_tie)
        return None

    def _is_tie(self, op: OpIr, stepper: Stepper, result: TensorIr, found: Array) -> bool:
        floats = [tensor for tensor in op.inputs if tensor.dtype.is_float]
        if not floats or op.outputs != (result,) or (result.dtype.is_float and not isinstance(op, _STEPS)):
            return False
        moved = max(floats, key=lambda tensor: tensor.size)
        value = stepper[moved.id]
        gap = self._tolerance.gap(Mismatch.of(value, value))

        def with_shift(shift: float) -> Array:
            shifted = np.asarray(value + shift, value.dtype)
            return run_op(self._client, op, [shifted if x.id == moved.id else stepper[x.id] for x in op.inputs])[0]

        bounds = np.stack([with_shift(shift) for shift in (-gap, 0, gap)])
        return bool(((bounds.min(axis=0) <= found) & (found <= bounds.max(axis=0))).all())


def _without_step(op: OpIr) -> OpIr:
    """A stream with steps is a recording of PyTorch, which ``check`` runs op by op. These must be replayed together."""
    return attrs.evolve(op, origin=attrs.evolve(op.origin, step=0)) if op.origin and op.origin.step else op
