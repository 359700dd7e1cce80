"""Finds the op that first makes a NaN or an infinity."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from ir import DType, Graph, OpIr, TensorIr
from ir.dtype import Array
from ir.graph import check_graph
from ir.op import schema_of
from ir.tensor import Scalar
from router.client import Client
from router.tools.inputs import complete_inputs
from router.tools.measuring import measured
from router.tools.recorded import is_torch_recording, labels, reads_of
from router.tools.stepping import Progress, Stepper, client_for, run_op, stored_values
from runners import ExecutionError

_MASK = {DType.F16: -65504, DType.BF16: -3.38e38, DType.F32: -3.38e38, DType.F64: -1.79e308}
"""The lowest finite numbers, which stand for -inf in a mask."""


@attrs.frozen
class NonFinite:
    """An op that made a NaN or an infinity, with the position and value of the first.

    Attributes:
        source: The name of the weight or the data that held the value already. ``op`` is then the first to read it.
        only_in: ``"recording"`` if only PyTorch's stored result has it, and ``"replay"`` if only the runner's does.
        nan: For an infinity in a recording, the op that then made a NaN of it.
    """

    index: int
    op: OpIr
    element: tuple[int, ...]
    value: float
    source: str | None = None
    only_in: str | None = None
    nan: "NonFinite | None" = None


def first_non_finite(
    graph: Graph,
    inputs: Mapping[str, Any] | None = None,
    client: Client | None = None,
    *,
    progress: Progress | None = None,
) -> NonFinite | None:
    """The first op that makes a NaN or an infinity from finite inputs, or a NaN from inputs that have none.

    An infinity that is a literal in the program, as in ``where(mask, -inf, scores)``, is not reported. In a recording
    of PyTorch, nor is a value that never reaches a result, and a NaN in the data or the weights is.
    """
    check_graph("first_non_finite", graph)
    graph, client = client_for(graph, client)
    graph = measured(graph, inputs)
    arrays = complete_inputs(graph, inputs)
    if is_torch_recording(graph):
        return _Trail(graph, arrays).follow(client, progress)
    stepper = Stepper(graph, arrays, progress=progress)
    for index, op, operands in stepper:
        outputs = run_op(client, op, operands)
        stepper.store(op, outputs)
        if _first_where(outputs, _is_not_finite):
            sources = [*operands, _literals(op)]
            for test in (_is_not_finite, np.isnan):
                if (bad := _first_where(outputs, test)) and not _first_where(sources, test):
                    return NonFinite(index, op, *bad)
    return None


class _Trail:
    """Follows each NaN and infinity of a recording from the op that made it, to see whether it reaches a result.

    A result is a value that has a name, or that no op reads. The steps of one op of PyTorch may make and drop both.
    """

    def __init__(self, graph: Graph, inputs: Mapping[str, Array]) -> None:
        self._graph, self._inputs, self._stored = graph, inputs, stored_values(graph, inputs)
        self._data = {constant.ir.id: name for name, constant in graph.constants.items()}
        self._data |= {tensor.id: name for name, tensor in graph.inputs.items()}
        self._passing = {tensor.id for op in graph.ops for tensor in op.inputs} - labels(graph).keys()
        self._blame: dict[int, NonFinite] = {}

    def follow(self, client: Client, progress: Progress | None) -> NonFinite | None:
        """The cause of the first NaN in a result; or else of one that left its line, or of an infinity in a result."""
        stepper = Stepper(self._graph, self._inputs, progress=progress, stored=self._stored)
        escaped = infinite = None
        for index, op, inputs in stepper:
            for tensor in op.inputs:
                if (cause := self._blame.get(tensor.id)) and _has_nan(cause) and cause.op.origin != op.origin:
                    escaped = escaped or cause
            try:
                outputs = run_op(client, op, inputs)
            except ExecutionError:
                if cause := self._inherited(index, op, inputs, _is_not_finite) or escaped:
                    return cause
                raise
            stepper.store(op, outputs)
            for tensor, array in zip(op.outputs, outputs, strict=True):
                if cause := self._cause(index, op, inputs, tensor, array):
                    if tensor.id not in self._passing:
                        if _has_nan(cause):
                            return cause
                        infinite = infinite or cause
                    if cause.only_in != "replay" or tensor.id not in self._stored:
                        self._blame[tensor.id] = cause
        return escaped or infinite

    def _cause(self, index: int, op: OpIr, inputs: list[Array], tensor: TensorIr, array: Array) -> NonFinite | None:
        if not tensor.dtype.is_float:
            return None
        recorded = self._stored[tensor.id].numpy() if tensor.id in self._stored else array
        both = [array] if recorded is array else [recorded, array]
        if not (bad := _first_where(both, _is_not_finite)):
            return None
        bad, test = (nan, np.isnan) if (nan := _first_where(both, np.isnan)) else (bad, _is_not_finite)
        only_in = "replay" if not test(recorded).any() else "recording" if not test(array).any() else None
        cause = self._inherited(index, op, inputs, test)
        if cause is None:
            cause = NonFinite(index, op, *bad)
            if nan and (infinity := self._inherited(index, op, inputs, _is_not_finite)):
                cause = attrs.evolve(infinity, nan=cause)
            elif not nan and _is_mask(op, inputs):
                return None
        return attrs.evolve(cause, only_in=only_in) if only_in else cause

    def _inherited(self, index: int, op: OpIr, inputs: list[Array], test: Callable[[Array], Any]) -> NonFinite | None:
        """The earliest cause among the op's inputs that pass ``test``."""
        causes = []
        for tensor, array in zip(reads_of(op), inputs, strict=False):
            if tensor.id in self._blame and test(array).any():
                causes.append(self._blame[tensor.id])
            elif tensor.id in self._data and (bad := _first_where([array], lambda x: test(x) & (x != -np.inf))):
                causes.append(NonFinite(index, op, *bad, source=self._data[tensor.id]))
        return min(causes, key=lambda cause: cause.index, default=None)


def _has_nan(cause: NonFinite) -> bool:
    return bool(cause.nan or np.isnan(cause.value))


def _is_mask(op: OpIr, inputs: Sequence[Array]) -> bool:
    """Whether an op's infinities come from a literal, or from a mask, which may overflow when it is added or cast."""
    operands = zip(reads_of(op), inputs, strict=False)
    masks = (np.isinf(array) | (array <= _MASK[tensor.dtype]) for tensor, array in operands if tensor.dtype.is_float)
    return bool(np.isinf(_literals(op)).any()) or any(mask.any() for mask in masks)


def _literals(op: OpIr) -> Array:
    return np.array([value.value for value in schema_of(type(op)).values(op) if isinstance(value, Scalar)], np.float64)


def _is_not_finite(array: Array) -> Any:
    return ~np.isfinite(array)


def _first_where(arrays: Sequence[Array], test: Callable[[Array], Any]) -> tuple[tuple[int, ...], float] | None:
    """The first element that passes ``test``, and its position."""
    for array in arrays:
        if (passed := test(array)).any():
            element = tuple(map(int, np.unravel_index(passed.argmax(), array.shape)))
            return element, float(array[element])
    return None
