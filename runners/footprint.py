"""How much memory a graph takes to prepare and to run, estimated from shapes."""

import operator
from collections.abc import Iterable, Sequence

import attrs

from ir import Graph, OpIr
from ir.memory import DefaultLimit
from ir.passes.folding import is_foldable
from ir.passes.liveness import last_uses, without_dead_ops
from ir.template import Binding
from ir.text import format_bytes
from runners.errors import ExecutionError, Failure


@attrs.frozen
class Footprint:
    """Bytes beyond the graph's inputs and constants.

    Attributes:
        folded: The results that preparing computes once, and keeps.
        peak: The most that results and scratch take at once, while it prepares or runs.
        peak_op: The op at which the peak is reached.
    """

    folded: int
    peak: int
    peak_op: OpIr | None

    @classmethod
    def of(cls, graph: Graph, ops: Sequence[OpIr], constants: Iterable[int], limit: int) -> "Footprint":
        """For ``ops`` of the graph. It stops at the first that is past ``limit``, which is the one to name."""
        foldable = dict.fromkeys(constants, 0)  # For each handle, what keeping it would add.
        outputs = [tensor.id for tensor in graph.outputs.values()]
        held = [*foldable, *outputs, *(tensor.id for tensor in graph.inputs.values())]
        kept, live, peak, peak_op = set(outputs), 0, 0, None
        for op, freed in zip(ops, last_uses(ops, held), strict=True):
            if is_foldable(op, foldable):
                foldable.update({tensor.id: tensor.nbytes for tensor in op.outputs})
            else:
                kept.update([tensor.id for tensor in op.inputs])
            live += sum([tensor.nbytes for tensor in op.outputs])
            if (during := live + op.scratch_bytes) > peak:
                peak, peak_op = during, op
            if peak > limit:
                break
            live -= sum([tensor.nbytes for tensor in freed])
        return cls(sum(foldable.get(handle, 0) for handle in kept), peak, peak_op)


def check_replay(graph: Graph, device_memory: int | None, held: int = 0) -> None:
    """Raises unless a replay in this process, with a copy of each output for the caller, fits the graph's limit."""
    if graph.max_memory is not None:
        ops = without_dead_ops(graph.ops, [tensor.id for tensor in graph.outputs.values()])
        _check(graph, ops, graph.max_memory, device_memory, held, runners=1)


def fits_easily(binding: Binding, limit: int | None, device_memory: int | None, held: int = 0) -> bool:
    """Whether a replay would pass ``check_replay`` even if it folded every result, and freed none."""
    if limit is None:
        return True
    ops = binding.distinct_ops
    sizes = [sum([tensor.nbytes for tensor in op.outputs]) for op in ops]
    results = sum(map(operator.mul, sizes, binding.template.counts))
    copies = sum([tensor.nbytes for tensor in binding.outputs.values()])
    scratch = max([op.scratch_bytes for op in ops], default=0)
    return held + 2 * (results + copies) + scratch <= min(limit, device_memory or limit)


def check_steps(graph: Graph, made_inputs: int, runners: int = 1, device_memory: int | None = None) -> None:
    """The same for a tool that runs every op, dead ones too, on that many runners and on inputs that it makes."""
    if graph.max_memory is not None:
        if made_inputs > graph.max_memory:
            raise _refusal("making up the graph's inputs", made_inputs, graph.max_memory)
        _check(graph, graph.ops, graph.max_memory, device_memory, held=made_inputs, runners=runners)


def _check(graph: Graph, ops: Sequence[OpIr], limit: int, device_memory: int | None, held: int, runners: int) -> None:
    copies = sum(tensor.nbytes for tensor in graph.outputs.values())
    if device_memory and isinstance(limit, DefaultLimit):
        if copies > limit:  # Reading them takes the host's memory.
            raise _refusal("reading the outputs", copies, limit)
        limit = device_memory
    found = Footprint.of(graph, ops, (constant.ir.id for constant in graph.constants.values()), limit)
    results = sum({tensor.id: tensor.nbytes for tensor in graph.outputs.values()}.values())
    if (needed := held + runners * (found.folded + max(found.peak, results + copies))) > limit:
        raise _refusal(found.peak_op if found.peak >= max(found.folded, copies) else "a replay", needed, limit)


def _refusal(subject: object, needed: int, limit: int) -> Exception:
    problem = (
        f"it needs {format_bytes(needed)} of memory, past the limit of {format_bytes(limit)} for a loaded graph; "
        "raise that with ir.load(path, max_memory=SIZE), or on the command line with --max-memory SIZE"
    )
    return Failure.of(subject, ExecutionError(problem)).error()
