"""Finds the sizes for which one trace is right, and gives its graph those limits.

A trace's guards say where it is right. Many models branch on a size of 1 only to take a shortcut. So where the guards
rule out just 1 or 0, the model is traced there too, and the size is allowed if both traces give the same graph.
"""

import bisect
import contextlib
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, TypeAlias, TypeVar

import attrs

from ir import Graph, OpstreamError, Spec
from ir.dim import Dim, bounds, described, dims_in, evaluate, expressions_in, possibly, surely
from ir.readings import readings
from ir.tensor import Shape
from router.errors import CaptureError
from router.importers.torch.fingerprint import fingerprint
from router.importers.torch.guards import Guard

Region: TypeAlias = dict[str, int]
"""A number, or a Dim with a range, for each name."""

_LOGGER = logging.getLogger("opstream.from_torch")
_GENERAL = 2  # The least size that is no special case.
_MOST_ELEMENTS = 1 << 28  # Of an example, whose memory is reserved but never touched.
_LARGEST_LIMIT = 1 << 31  # A guard for a larger one stays a condition.
_STEPS = (64, 8, 1)  # An example's sizes are multiples of one of these. Large and round ones suit most models.


class Trace(Protocol):
    """A traced model, with what the traced call ``assigned`` to its attributes."""

    guards: list[Guard]
    assigned: Any

    def graph(self, region: Region, conditions: Sequence[Guard] = ()) -> Graph:
        """Its graph for a region, which checks ``conditions`` at each replay."""


T = TypeVar("T", bound=Trace)


def graph_for_all_sizes(
    tracer: Callable[[Region, Region], T], shapes: Sequence[Shape], examples: Sequence[Shape] = ()
) -> tuple[Graph, T]:
    """The model's graph for inputs of these shapes, over as much of their ranges as it is right for, and its trace.

    Args:
        tracer: Traces the model for a region, given an example's number for each name.
        examples: Shapes that the model is known to take, if there are any.
    """
    declared = dims_in(shapes)
    trace, hints, region = _general_trace(tracer, declared, [*_sizes_of(examples, shapes), *_usual_sizes(shapes)])
    conditions = [guard for guard in trace.guards if not surely(guard.at(region))]
    proof = _Proof(tracer, shapes, trace, hints, conditions)
    for name, dim in declared.items():
        low, high = bounds(region[name])
        while dim.min < low <= _GENERAL and proof.covers(region | {name: low - 1}):
            region[name] = Dim(name, low := low - 1, high)
    for name, dim in declared.items():  # Only now, since two sizes that must be equal can be 1 only together.
        low, high = bounds(region[name])
        while low < min(_GENERAL, high) and proof.refuses(region | {name: low}):
            region[name] = Dim(name, low := low + 1, high)
        if dim.min < low == _GENERAL:
            places = [_at(guard) for guard in trace.guards if not surely(guard.at(region | {name: 1}))]
            _LOGGER.warning("%s starts from 2: at 1, the model%s fails or takes another way", name, "".join(places[:1]))
    return trace.graph(region, conditions), trace


def _sizes_of(examples: Sequence[Shape], shapes: Sequence[Shape]) -> Iterator[Region]:
    """The named sizes that make ``shapes`` the examples', if they are in range."""
    if list(map(len, examples)) == list(map(len, shapes)) and all(None not in one for one in examples):
        sizes: Region = {}
        for dim, place, axis, times, rest in readings({str(place): Spec(one) for place, one in enumerate(shapes)}):  # type: ignore[misc]
            sizes[dim.name] = (examples[int(place)][axis] - evaluate(rest, sizes)) // times
            if not bounds(dim)[0] <= sizes[dim.name] <= bounds(dim)[1]:
                return
        yield from [sizes] * bool(sizes)


def _usual_sizes(shapes: Sequence[Shape]) -> Iterator[Region]:
    """Sizes to trace at, best first. They differ from one another, unless the model takes only equal ones."""
    seen: list[Region] = []
    for step, spread in [*((step, 1) for step in _STEPS), *((step, 0) for step in _STEPS[:2])]:
        hints = {}
        for place, (name, dim) in enumerate(dims_in(shapes).items()):
            low, high = bounds(dim)
            first = max(low, _GENERAL) + step - 1
            choices = range(first - first % step, high + 1, step) or range(max(low, min(_GENERAL, high)), high + 1)
            hints[name] = choices[min(place * spread, len(choices) - 1)]
        is_huge = any(evaluate(math.prod(shape), hints) > _MOST_ELEMENTS for shape in shapes)
        if hints not in seen and not (is_huge and step > 1):
            seen.append(hints)
            yield hints


def _general_trace(
    tracer: Callable[[Region, Region], T], declared: dict[str, Dim], examples: list[Region]
) -> tuple[T, Region, Region]:
    """The first trace that leaves every size open, with its example, and the ranges from 2 up that its guards allow."""
    failures: list[CaptureError] = []
    pins: list[CaptureError] = []
    for hints in examples:
        try:
            trace = tracer(dict(declared), hints)
        except CaptureError as error:
            sizes = ", ".join(f"{name}={size}" for name, size in hints.items())
            advice = "if the model takes only other sizes, give each Dim a min and a max"
            error.args = (f"with {sizes}, {error}; {advice}",) if sizes else error.args
            failures.append(error)
            continue
        try:
            return trace, hints, _narrowed(declared, trace.guards, hints)
        except CaptureError as error:
            pins.append(error)
            if len(pins) > 1:  # The first may have been a branch for just that size.
                break
    raise (pins or failures)[0]


def _narrowed(declared: dict[str, Dim], guards: list[Guard], hints: Region) -> Region:
    region: Region = {
        name: Dim(name, max(dim.min, min(_GENERAL, hints[name])), dim.max) for name, dim in declared.items()
    }
    for guard in guards:
        for name in dims_in(guard.at(region)):
            before, after = bounds(region[name]), _without_failing_ends(guard, region, name, hints[name])
            if after != before and (after[0] == after[1] or before[0] < after[0] <= after[1] < before[1]):
                raise _fixed(declared[name], *after, guard)
            region[name] = Dim(name, *after)
    return region


def _fixed(dim: Dim, low: int, high: int, guard: Guard) -> CaptureError:
    sizes = f"{low}, the size" if low == high else f"{low} to {high}, around the size"
    return CaptureError(
        f"the model{_at(guard)} fixes the named size {described(dim)} at {sizes} that it was traced with; use a number "
        "for that size. A loop over an axis does this, as do len(x), int(n), math.sqrt(n) and a few of PyTorch's ops, "
        "such as a pool with a kernel of that size, but not x.shape[0], n // 2 or n ** 0.5"
    )


def _at(guard: Guard) -> str:
    return f" at {guard.origin.place}" if guard.origin.place else ""


def _without_failing_ends(guard: Guard, region: Region, name: str, hint: int) -> tuple[int, int]:
    """The range of one name, less the sizes at each end for which the guard surely fails. It holds at ``hint``."""
    low, high = bounds(region[name])

    def fails(low: int, high: int) -> bool:
        return not possibly(guard.at(region | {name: Dim(name, low, high) if low < high else low}))

    least = next(size for size in range(low, hint + 1) if size == hint or not fails(size, size))
    larger = range(hint + 1, min(high, _LARGEST_LIMIT) + 1)
    allowed = bisect.bisect(larger, False, key=lambda size: fails(size, high))
    return least, high if allowed == len(larger) else hint + allowed


@attrs.define
class _Proof:
    """Checks that the graph of ``general`` is right throughout a region, wherever ``conditions`` hold."""

    tracer: Callable[[Region, Region], Trace]
    shapes: Sequence[Shape]
    general: Trace
    hints: Region
    conditions: list[Guard]

    def covers(self, region: Region) -> bool:
        return self._by(self.general, {}, region) or self._by_new_trace(region)

    def refuses(self, region: Region) -> bool:
        return any(guard.at(region) is False for guard in self.conditions)

    def _by(self, trace: Trace, traced: Region, region: Region) -> bool:
        """Whether the guards of a trace for ``traced`` hold. New traces may take over at sizes of 0 and 1."""
        if self.refuses(region):
            return True
        checked = {str(guard.at(region)) for guard in self.conditions}
        found = [guard.at(region) for guard in trace.guards]
        # PyTorch takes each size that it leaves open for positive.
        open_sizes = [size for size in expressions_in(self.shapes) if isinstance(evaluate(size, traced), Dim)]
        found += [evaluate(size, region) > 0 for size in open_sizes]
        unproved = [one for one in found if not surely(one) and not (possibly(one) and str(one) in checked)]
        if not unproved or not all(map(possibly, unproved)):
            return not unproved
        for name, dim in dims_in(unproved).items():
            low, high = bounds(dim)
            if low < min(_GENERAL, high):
                corner = region | {name: low}
                rest = region | {name: Dim(name, low + 1, high)}
                return self._by(trace, traced, rest) and (self._by(trace, traced, corner) or self._by_new_trace(corner))
        return False

    def _by_new_trace(self, region: Region) -> bool:
        with contextlib.suppress(OpstreamError, ZeroDivisionError):
            numbers = {name: size for name, size in region.items() if not isinstance(size, Dim)}
            trace = self.tracer(region, self.hints | numbers)
            ours, theirs = self.general.graph(region, self.conditions), trace.graph(region)
            return (
                fingerprint(ours) == fingerprint(theirs)
                and set(map(str, theirs.conditions)) <= set(map(str, ours.conditions))
                and trace.assigned == self.general.assigned
                and self._by(trace, numbers, region)
            )
        return False
