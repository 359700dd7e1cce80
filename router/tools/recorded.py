"""Holds a runner to the values that a recording has stored."""

import contextlib
from collections.abc import Container, Iterator, Mapping, Sequence

import attrs
import numpy as np

from ir import DType, Graph, OpIr, OpstreamError, SortOpIr, TensorIr, TopkOpIr, UnsupportedOpError
from ir.decompose import decompose
from ir.dtype import Array
from ir.ops.reduction import ArgExtremum
from ir.text import Printer
from ir.unknown import StandIn
from router.client import Client, queue_of
from router.listing import abridged
from router.tools.comparison import Comparison, Finding
from router.tools.mismatch import DEFAULT_RTOL, Mismatch, Tolerance
from router.tools.rounding import Run, graph_noise, is_within_rounding, op_in_f64, op_noise
from router.tools.selection import origin_of
from router.tools.stepping import Progress, Stepper, needed_ops, run_op, stored_values
from router.tools.subgraph import part_of, reproducer
from runners import ExecutionError, NumpyRunner

_TWIN_RUNS = 2
_BF16_STEP = 2**-7


def is_torch_recording(graph: Graph) -> bool:
    """Whether it is a recording of PyTorch, or a part of one."""
    return bool(graph.stored) or any(origin_of(op).step for op in graph.ops)


def compare_with_stored(
    graph: Graph, inputs: Mapping[str, Array], client: Client, tolerance: Tolerance, progress: Progress | None = None
) -> Comparison:
    """Runs the ops one by one on ``client``, taking up each stored value once it has been compared."""
    with Client() as numpy:
        return _Audit(graph, inputs, client, numpy, tolerance).run(progress)


@attrs.frozen
class _Difference:
    """A stored value that is past the tolerance. ``source`` is the handle whose rounding might explain that."""

    index: int
    mismatch: Mismatch
    source: int


@attrs.define
class _Walk:
    """What one pass over the ops found: those that are wrong on their own inputs, and the values that differ."""

    faults: list[Finding] = attrs.Factory(list)
    differences: dict[int, _Difference] = attrs.Factory(dict)
    reproducers: dict[int, Graph] = attrs.Factory(dict)


class _Audit:
    """A stored value that differs shows only that some op since the last ones is wrong, or that rounding added up.

    So each op is also held to an independent computation on the same inputs, whose result replaces a wrong one. What
    differs even then is blamed only if it is well beyond what rounding does.
    """

    def __init__(
        self, graph: Graph, inputs: Mapping[str, Array], client: Client, numpy: Client, tolerance: Tolerance
    ) -> None:
        self._graph, self._inputs, self._tolerance = graph, inputs, tolerance
        self._client, self._numpy = client, numpy
        self._stored = stored_values(graph, inputs)
        self._coarsest = _coarsest_dtypes(graph, self._stored)
        self._routing = queue_of(client).routing
        self._errors: list[float | None] = [None] * len(graph.ops)
        self._skipped: dict[int, str] = {}

    def run(self, progress: Progress | None) -> Comparison:
        graph, placer = self._graph, self._routing.placer
        is_numpy = type(placer.default) is NumpyRunner and not placer.rules
        walk = self._walk(range(len(graph.ops)), None if is_numpy else self._on_numpy, progress)
        wrong = self._beyond_rounding(walk.differences)
        unjudged = {handle: found for handle, found in walk.differences.items() if handle not in wrong}
        if wrong:
            wrong = self._narrowed(wrong, walk)
        for found in unjudged.values():
            self._errors[found.index] = None
        names = self._names()
        truth = "PyTorch" if is_torch_recording(graph) else "the recording"
        for handle, found in wrong.items():
            cause = f"{names[handle]} is not what {truth} got, by more than rounding explains"
            walk.faults.append(
                Finding(found.index, graph.ops[found.index], (found.index,), found.mismatch, None, cause)
            )
        findings = sorted(walk.faults, key=lambda finding: finding.index)
        part = None
        if findings and (part := walk.reproducers.get(findings[0].index)) is None:
            stretch = needed_ops(graph, [tensor.id for tensor in findings[0].op.outputs], self._stored)
            part = part_of(graph, self._inputs, stretch)
            if len(stretch) > 1:
                kinds = dict.fromkeys(graph.ops[index].name for index in reversed(stretch) if graph.ops[index].flops)
                suspects = f"{len(stretch):,} ops since the last stored values: {abridged(kinds, 12) or 'all copies'}"
                findings[0] = attrs.evolve(findings[0], cause=f"{findings[0].cause}; it comes from {suspects}")
        name = self._routing.name
        ops_too = "" if is_numpy else ", and each op against NumPy"
        return Comparison(
            graph,
            (truth, name),
            findings,
            self._errors,
            self._skipped,
            {},
            part,
            f"Each stored value on {name} against what {truth} got{ops_too}, {self._tolerance.describe(graph)}.",
            sum(tensor.id in self._stored for op in graph.ops for tensor in op.outputs),
            [names[handle] for handle in unjudged],
        )

    def _beyond_rounding(self, differences: dict[int, _Difference]) -> dict[int, _Difference]:
        for seed in range(_TWIN_RUNS):
            if sources := {found.source for found in differences.values()}:
                noise = graph_noise(self._graph, self._inputs, self._stored, sources, self._on_numpy, seed)
                differences = {
                    handle: found
                    for handle, found in differences.items()
                    if not is_within_rounding(found.mismatch, noise.get(found.source, 0))
                }
        return differences

    def _narrowed(self, wrong: dict[int, _Difference], walk: _Walk) -> dict[int, _Difference]:
        """Blames the ops whose decompositions put values right, which finds a fault that NumPy has too.

        Returns:
            The values that are still wrong.
        """
        again = self._walk(needed_ops(self._graph, wrong, self._stored), self._decomposed, None)
        if again.faults:
            still = self._beyond_rounding({key: found for key, found in again.differences.items() if key in wrong})
            cured = set(needed_ops(self._graph, wrong.keys() - still, self._stored))
            cured -= {fault.index for fault in walk.faults}
            walk.faults += [fault for fault in again.faults if fault.index in cured]
            walk.reproducers |= again.reproducers
            return still
        return wrong

    def _walk(self, only: Sequence[int], reference: Run | None, progress: Progress | None) -> _Walk:
        walk = _Walk()
        stepper = Stepper(self._graph, self._inputs, progress=progress, stored=self._stored, only=only)
        for index, op, inputs in stepper:
            outputs, fault = self._step(index, op, inputs, reference)
            if fault:
                if not walk.faults:
                    walk.reproducers[index] = reproducer(self._graph, op, inputs, outputs)
                walk.faults.append(fault)
            for tensor, array in zip(op.outputs, outputs, strict=True):
                if tensor.id in self._stored and (found := self._difference(index, op, inputs, tensor, array)):
                    walk.differences[tensor.id] = found
            stepper.store(op, outputs)
        return walk

    def _step(
        self, index: int, op: OpIr, inputs: list[Array], reference: Run | None
    ) -> tuple[list[Array], Finding | None]:
        """The outputs for later ops to use, and the finding if the runner's own are wrong."""
        try:
            outputs = run_op(self._client, op, inputs)
        except UnsupportedOpError as error:
            self._skipped[index] = str(error).replace(" failed: no runner takes it", "")
            return run_op(self._numpy, op, inputs), None
        except ExecutionError as error:
            name, self._errors[index] = self._routing.name, np.inf
            finding = Finding(index, op, (index,), None, cause=f"on {name}, {error}", failed=name)
            return run_op(self._numpy, op, inputs), finding
        if reference is None or isinstance(op, StandIn):
            return outputs, None
        with contextlib.suppress(OpstreamError):  # There is no independent way to compute some ops.
            right = reference(op, inputs)
            for mismatch in self._op_mismatches(index, op, inputs, outputs, right, reference):
                other = "NumPy" if reference == self._on_numpy else "its decomposition"
                cause = f"on the same inputs, {other} gives another result, in f64 too"
                return right, Finding(index, op, (index,), mismatch, None, cause)
        return outputs, None

    def _op_mismatches(
        self, index: int, op: OpIr, inputs: list[Array], outputs: list[Array], right: list[Array], reference: Run
    ) -> Iterator[Mismatch]:
        for place, (tensor, found, wanted) in enumerate(zip(op.outputs, outputs, right, strict=True)):
            if np.array_equal(wanted, found):
                self._note(index, 0)
                continue
            self._note(index, (mismatch := Mismatch.of(wanted, found)).rtol)
            if not self._is_off(mismatch, wanted, found):
                continue
            # A runner that gives what was recorded is right, and so is one that is near the exact result.
            truths = [self._stored[tensor.id].numpy()] if tensor.id in self._stored else []
            with np.errstate(all="ignore"):
                truths.append(op_in_f64(op, inputs, reference)[place].astype(found.dtype))
            is_off = all(self._is_off(Mismatch.of(truth, found), truth, found) for truth in truths)
            if is_off and not is_within_rounding(mismatch, op_noise(op, inputs, reference)[place]):
                yield mismatch
            else:
                self._errors[index] = None

    def _is_off(self, mismatch: Mismatch, wanted: Array, found: Array) -> bool:
        """For one op. In bf16, a fault can hide below the tolerance, but not as a whole step in every element."""
        if not self._tolerance.allows(mismatch):
            return True
        if mismatch.dtype is not DType.BF16 or self._tolerance != Tolerance() or not mismatch.atol:
            return False
        a, b = (array[np.isfinite(wanted)].astype(np.float64) for array in (wanted, found))
        return bool(np.linalg.norm(a - b) > _BF16_STEP * np.linalg.norm(a))

    def _difference(
        self, index: int, op: OpIr, inputs: list[Array], tensor: TensorIr, found: Array
    ) -> _Difference | None:
        wanted, source = self._stored[tensor.id].numpy(), tensor
        if isinstance(op, TopkOpIr | SortOpIr | ArgExtremum) and tensor is op.outputs[-1]:
            # Ties may fall either way, so what must agree is the values that the indices pick.
            wanted, found, source = _picked(op, inputs[0], wanted), _picked(op, inputs[0], found), op.x
        mismatch = Mismatch.of(wanted, found)
        self._note(index, mismatch.rtol)
        if self._tolerance.allows(mismatch, [self._coarsest.get(source.id, source.dtype)]):
            return None
        return _Difference(index, mismatch, source.id)

    def _note(self, index: int, error: float) -> None:
        self._errors[index] = max(self._errors[index] or 0, error)

    def _on_numpy(self, op: OpIr, inputs: Sequence[Array]) -> list[Array]:
        try:
            return run_op(self._numpy, op, inputs)
        except UnsupportedOpError:  # A user's op, which only the runner under test has.
            return run_op(self._client, op, inputs)

    def _decomposed(self, op: OpIr, inputs: Sequence[Array]) -> list[Array]:
        if (steps := decompose(op)) is None:
            raise UnsupportedOpError(f"{op.name} has no decomposition")
        values = {tensor.id: array for tensor, array in zip(op.inputs, inputs, strict=True)}
        for step in steps:
            outputs = run_op(self._numpy, step, [values[tensor.id] for tensor in step.inputs])
            values |= {tensor.id: array for tensor, array in zip(step.outputs, outputs, strict=True)}
        return [values[tensor.id] for tensor in op.outputs]

    def _names(self) -> dict[int, str]:
        printer = Printer(self._graph)
        return {handle: printer.name(value.ir) for handle, value in self._stored.items()} | labels(self._graph)


def labels(graph: Graph) -> dict[int, str]:
    """What the user knows some handles as: a stored value's label, or an output's name."""
    outputs = {tensor.id: name for name, tensor in graph.outputs.items()}
    return outputs | {handle: value.label for handle, value in graph.stored.items() if value.label}


def reads_of(op: OpIr) -> tuple[TensorIr, ...]:
    """The op's inputs, without the recorded results that a stand-in takes too."""
    return op.operands if isinstance(op, StandIn) else op.inputs


def _coarsest_dtypes(graph: Graph, stored: Container[int]) -> dict[int, DType]:
    """For each handle, the coarsest dtype that it has been computed through since the last stored values.

    Those count too: given bf16 and f32 together, PyTorch's kernels may add up an f32 result in bf16.
    """
    found: dict[int, DType] = {}
    for op in graph.ops:
        through = [one.dtype if one.id in stored else found.get(one.id, one.dtype) for one in op.inputs]
        for tensor in op.outputs:
            found[tensor.id] = max([tensor.dtype, *through], key=lambda dtype: DEFAULT_RTOL.get(dtype, 0))
    return found


def _picked(op: TopkOpIr | SortOpIr | ArgExtremum, x: Array, indices: Array) -> Array:
    if isinstance(op, TopkOpIr | SortOpIr):
        return np.take_along_axis(x, indices.clip(0, x.shape[op.dim] - 1), op.dim)
    rows = np.moveaxis(x, op.dim, range(-len(op.dim), 0)).reshape(*indices.shape, -1) if indices.size else x[..., None]
    return np.take_along_axis(rows, indices[..., None].clip(0, rows.shape[-1] - 1), -1)[..., 0]
