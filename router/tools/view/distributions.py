"""The range, NaN count and histogram of each tensor, for a page that is asked to show values."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

import ir
from ir.dtype import Array
from ir.text import printable
from router.tools.stepping import Progress, stored_values
from router.tools.values import each_value
from router.tools.view.description import tensors_of
from runners import ExecutionError
from runners.specs import RunnerLike, resolve

_BINS = 32
_CHUNK = 1 << 16


def value_statistics(
    graph: ir.Graph, inputs: Mapping[str, Any] | None, runner: RunnerLike = "numpy", progress: Progress | None = None
) -> dict[str, object]:
    """An entry for each of the page's tensors. Values are stored ones where the graph has them, and else computed."""
    runner, stored = resolve(runner), stored_values(graph, inputs)
    found: dict[int, dict[str, object]] = {}
    sentences = [f"Values that the stream does not store were computed on {runner.name}."]
    values = each_value(graph, inputs, runner=runner, progress=progress)  # It refuses a graph past its memory limit.
    try:
        for value in values:
            found[value.tensor.id] = _statistics(value.array) | {"source": "stored" if value.is_stored else "computed"}
    except (ExecutionError, ir.UnsupportedOpError) as error:  # The values that led to a failure are the ones to see.
        sentences.append(f"The run stopped: {error}")
    if random := [name for name in graph.inputs if name not in (inputs or {}) and name not in graph.defaults]:
        sentences.insert(1, f"Random inputs: {', '.join(random)}.")
    for handle, constant in (stored | {constant.ir.id: constant for constant in graph.constants.values()}).items():
        if handle not in found:
            found[handle] = _statistics(constant.numpy()) | {"source": "stored"}
    return {"description": printable(" ".join(sentences)), "tensors": list(map(found.get, tensors_of(graph)))}


def _statistics(array: Array) -> dict[str, object]:
    """The range, the mean and the counts of the bins are those of the finite elements."""
    low, high, count, nans = math.inf, -math.inf, 0, 0
    for chunk in _chunks(array):
        finite = chunk[np.isfinite(chunk)]
        low, high = float(finite.min(initial=low)), float(finite.max(initial=high))
        count, nans = count + finite.size, nans + int(np.count_nonzero(np.isnan(chunk)))
    result: dict[str, object] = {"nan": nans, "infinite": array.size - count - nans, "low": None, "high": None}
    if count:
        result |= {"low": low, "high": high}
    if low < high:
        counts, mean, scale = np.zeros(_BINS, np.int64), 0.0, max(-low, high)
        start, width = low / scale, high / scale - low / scale  # Scaled, since high - low may overflow.
        for chunk in _chunks(array):
            scaled = chunk[np.isfinite(chunk)] / scale
            bins = np.minimum((scaled - start) / width * _BINS, _BINS - 1).astype(np.intp)
            counts += np.bincount(bins, minlength=_BINS)
            mean += float(scaled.sum())
        result |= {"mean": mean / count * scale, "counts": counts.tolist()}
    return result


def _chunks(array: Array) -> Iterator[Any]:
    """The elements in f64, a few at a time."""
    return np.nditer(
        array, ["external_loop", "buffered", "zerosize_ok"], op_dtypes=np.float64, buffersize=_CHUNK, casting="unsafe"
    )
