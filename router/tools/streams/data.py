"""Compares the weights, inputs and random numbers that paired ops read, element by element."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence

import attrs
import numpy as np

import ir
from ir import DType, TensorIr
from ir.dtype import Array
from ir.ops.conv import Conv
from router.client import Client
from router.tools.matching import is_numbered
from router.tools.mismatch import Tolerance
from router.tools.streams.distance import comparable, distance, epsilon_of, is_rearranged, smallest_of
from router.tools.streams.pairing import Pair, Pairing
from router.tools.streams.report import Cause
from router.tools.streams.stream import Stream

_CHUNK = 1 << 16
_FOLDING = 4  # The roundings in a folded weight.


@attrs.frozen
class Difference:
    """Data that differs beyond rounding.

    Attributes:
        ops: The positions of the ops that read it.
        is_certain: If not, the two may be other forms of one thing, such as a weight with and without a scale in it.
    """

    ops: tuple[int, int]
    cause: Cause
    detail: str
    is_certain: bool


@attrs.frozen
class _Elements:
    """Of two arrays: how many elements differ, how many that are not zero agree, and where they differ most."""

    differing: int
    agreeing: int
    worst: int

    def text(self, first: Array, second: Array) -> str:
        place = list(map(int, np.unravel_index(self.worst, first.shape)))
        values = " against ".join(f"{array.flat[self.worst].item():.8g}" for array in (first, second))
        return f"{self.differing:,} of {first.size:,} elements, most at {place}: {values}"


class DataCheck:
    """What ``run`` finds is kept by the position of the op of the first stream that reads the data first.

    Attributes:
        errors: The relative difference of the data.
        differences: Only for data that differs beyond rounding.
    """

    def __init__(
        self,
        streams: Sequence[Stream],
        inputs: Sequence[Mapping[str, Array]],
        client: Client,
        tolerance: Tolerance,
        epsilon: float,
    ) -> None:
        self._streams, self._inputs, self._client = streams, inputs, client
        self._tolerance, self._epsilon = tolerance, epsilon
        self.errors: dict[int, float] = {}
        self.differences: dict[int, Difference] = {}

    def run(self, pairing: Pairing) -> "DataCheck":
        for pair in pairing.data.values():
            self._compare(pair)
        for ops, side, norm in pairing.folds:
            self._compare_folded(ops, side, norm)
        return self

    def _value(self, side: int, tensor: TensorIr) -> Array:
        return self._streams[side].data(tensor, self._inputs[side], self._client)

    def _compare(self, pair: Pair) -> None:
        views = [stream.view(tensor) for stream, tensor in zip(self._streams, pair.tensors, strict=True)]
        names = [stream.names[view.base.id] for stream, view in zip(self._streams, views, strict=True)]
        first, second = (self._value(side, tensor) for side, tensor in enumerate(pair.tensors))
        error, size = distance(first, second)
        # A constant without a name may have been computed, in any of the streams' dtypes.
        cause = kind_of_data(zip(self._streams, names, strict=True))
        epsilon = self._epsilon if cause is Cause.CONSTANTS else max(view.epsilon for view in views)
        if not error or (error > epsilon and first.shape != second.shape and is_rearranged(first, second, epsilon)):
            return
        self.errors[pair.ops[0]] = max(error, self.errors.get(pair.ops[0], 0))
        # An exporter may have computed a weight in f32, with errors as large near zero as elsewhere.
        floor = _FOLDING * (epsilon if cause is Cause.CONSTANTS else min(epsilon, epsilon_of(DType.F32)) * _FOLDING)
        first, second = self._as_stored(pair, first, second)
        found = self._elements(first, second, epsilon, floor * size if math.isfinite(size) else 0)
        if found.differing:
            is_named_alike = names[0] == names[1] and cause is not Cause.CONSTANTS
            is_certain = pair.is_certain or is_named_alike or found.agreeing > found.differing
            detail = f"{' and '.join(dict.fromkeys(names))}, in {found.text(first, second)}"
            self.differences.setdefault(pair.ops[0], Difference(pair.ops, cause, detail, is_certain))

    def _as_stored(self, pair: Pair, first: Array, second: Array) -> tuple[Array, Array]:
        """Undoes the transpose of a linear layer's weight, so that an element is named as the user would index it."""
        view = self._streams[0].view(pair.tensors[0])
        if first.ndim == view.base.ndim == 2 and len(view.reordering) == 1 and first.size == view.base.size:
            return first.T, second.reshape(first.shape).T
        return first, second

    def _compare_folded(self, ops: tuple[int, int], side: int, position: int) -> None:
        """Folds the norm as the other stream has. If the weights then differ, the bias and their ratios tell why."""
        own, other = self._streams[side], self._streams[1 - side]
        conv, norm, folded = own.ops[ops[side]], own.ops[position], other.ops[ops[1 - side]]
        if not (isinstance(conv, Conv) and isinstance(folded, Conv) and isinstance(norm, ir.BatchNormOpIr)):
            return
        ours, theirs = (*conv.inputs[1:], *norm.inputs[1:]), folded.inputs[1:]
        if conv.weight.shape != folded.weight.shape or not all(
            [*map(own.data_name, ours), *map(other.data_name, theirs)]
        ):
            return
        weight, *bias, gamma, beta, mean, variance = (self._value(side, one).astype(np.float64) for one in ours)
        their_weight, *their_bias = (self._value(1 - side, one) for one in theirs)
        epsilon = _FOLDING * max(own.view(conv.weight).epsilon, other.view(folded.weight).epsilon)
        with np.errstate(all="ignore"):
            scale = gamma / np.sqrt(variance + norm.epsilon)
            weight, shift = (weight.T * scale).T, (sum(bias) - mean) * scale
            rows, their_rows = weight.reshape(len(weight), -1), their_weight.reshape(len(weight), -1)
            ratios = np.nan_to_num((rows * their_rows.astype(np.float64)).sum(1) / (rows * rows).sum(1), nan=1)
            slack = self._slack(epsilon * (abs(beta) + abs(shift)), beta + shift)
            has_same_bias = (abs(beta + shift - sum(one.astype(np.float64) for one in their_bias)) <= slack).all()
        found = self._elements(weight, their_weight, epsilon)
        if has_same_bias and not found.differing:
            return
        is_scaled = not self._elements((weight.T * ratios).T, their_weight, 2 * epsilon).differing
        # Another scale in the norm would have changed the bias too, unless the mean is zero.
        if is_scaled and not (has_same_bias and (abs(shift * (ratios - 1)) > 4 * slack).any()):
            detail = _norm_text(norm, ratios, variance, epsilon) if found.differing else "the shift of a batch norm"
            at = (position, ops[1]) if side == 0 else (ops[0], position)
            self.differences[ops[0]] = Difference(at, Cause.FOLDED_NORM, detail, is_certain=True)
        else:
            arrays = (weight, their_weight)[:: -1 if side else 1]
            detail = f"{own.data_name(conv.weight)}, with its batch norm folded in, in {found.text(*arrays)}"
            self.differences[ops[0]] = Difference(
                ops, Cause.WEIGHTS, detail, is_scaled or found.agreeing > found.differing
            )

    def _slack(self, rounding: Array, values: Array) -> Array:
        rtol, atol = self._tolerance.rtol, self._tolerance.atol or 0
        return np.asarray(np.maximum(rounding, (rtol or 0) * abs(values)) + atol)

    def _elements(self, first: Array, second: Array, epsilon: float, floor: float = 0) -> _Elements:
        is_float = DType.of(first.dtype).is_float
        if is_float:
            floor += max(smallest_of(DType.of(array.dtype)) for array in (first, second))
        first, second = first.reshape(-1), second.reshape(-1)
        differing = agreeing = worst = 0
        largest = 0.0
        for start in range(0, first.size, _CHUNK):
            x, y = first[start : start + _CHUNK], second[start : start + _CHUNK]
            if is_float:
                x, y = comparable(x, y)
                with np.errstate(all="ignore"):
                    gaps = np.nan_to_num(abs(x - y), nan=math.inf, posinf=math.inf)
                    gaps[(gaps <= self._slack(epsilon * abs(x) + floor, x)) & np.isfinite(gaps)] = 0
            else:
                gaps = x != y
            differing += int(np.count_nonzero(gaps))
            agreeing += int(np.count_nonzero((gaps == 0) & (x != 0)))
            if gaps.max() > largest:
                worst, largest = start + int(gaps.argmax()), float(gaps.max())
        return _Elements(differing, agreeing, worst)


def kind_of_data(names: Iterable[tuple[Stream, str]]) -> Cause:
    """What some data is, going by the most telling of its names."""
    order = [Cause.INPUTS, Cause.WEIGHTS, Cause.RANDOM, Cause.CONSTANTS]
    return min(itertools.starmap(_kind_of_name, names), key=order.index)


def _kind_of_name(stream: Stream, name: str) -> Cause:
    kind, at, _ = name.rpartition("@")
    if name in stream.graph.inputs or (at and kind == "data"):
        return Cause.INPUTS
    if at and kind != "constant":
        return Cause.RANDOM
    return Cause.CONSTANTS if is_numbered(name) or name.startswith("val_") else Cause.WEIGHTS  # As ONNX Script names.


def _norm_text(norm: ir.BatchNormOpIr, ratios: Array, variance: Array, rounding: float) -> str:
    """Says which epsilon would give these ratios between the channels' scales, if one would."""
    worst = int(abs(ratios - 1).argmax())
    text = f"the scale of a batch norm, by up to {abs(ratios[worst] - 1):.2g}"
    with np.errstate(all="ignore"):
        epsilon = (variance[worst] + norm.epsilon) / ratios[worst] ** 2 - variance[worst]
        expected = np.sqrt((variance + norm.epsilon) / (variance + epsilon))
    is_explained = np.median(abs(expected - ratios)) <= rounding and np.median(abs(expected - 1)) > 0
    return text + f", as if its epsilon of {norm.epsilon:.3g} were {epsilon:.2g}" * bool(is_explained)
