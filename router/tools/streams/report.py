"""What a comparison of two streams found, and how it prints."""

import enum
import math
from collections.abc import Sequence

import attrs

from ir import Graph, OpIr
from ir.text import Printer, printable
from router.listing import abridged
from router.tools.selection import origin_of
from router.tools.streams.distance import epsilon_of

_MAX_OPS, _MAX_LATER = 4, 4


class Cause(enum.StrEnum):
    """Why a step is blamed. A member equals its name in lower case."""

    WEIGHTS = enum.auto()
    INPUTS = enum.auto()
    RANDOM = enum.auto()
    CONSTANTS = enum.auto()
    FOLDED_NORM = enum.auto()
    OPS = enum.auto()
    SETTINGS = enum.auto()
    OPERANDS = enum.auto()
    ROUNDING = enum.auto()
    STORED = enum.auto()
    STAND_IN = enum.auto()


_DATA = (Cause.WEIGHTS, Cause.INPUTS, Cause.RANDOM)
_EXPLANATIONS = {
    Cause.WEIGHTS: ("The weights differ", "load the same checkpoint on both sides, or export the model again."),
    Cause.INPUTS: ("The inputs differ", "give both runs the same data, in the same order."),
    Cause.RANDOM: ("The random numbers differ", "seed both runs alike, or call model.eval() to turn dropout off."),
    Cause.CONSTANTS: ("A constant differs", "check how each side builds this constant."),
    Cause.FOLDED_NORM: (
        "A norm that one side has folded into its weights differs",
        "check the norm's epsilon, parameters and running statistics in the model that was exported.",
    ),
    Cause.OPS: ("The two sides run other ops here", "compare this module's code on the two sides."),
    Cause.SETTINGS: ("The same op has other settings", "give it the same settings on both sides."),
    Cause.OPERANDS: ("The same ops read other tensors, or in another layout", "check what this line is given."),
    Cause.ROUNDING: (
        "Rounding to {dtype} loses this result: large values cancel, or it is out of range",
        "compute this part in a wider dtype, or rearrange it so that its intermediate values stay near its result.",
    ),
    Cause.STORED: (
        "The ops agree, but a result that PyTorch stored is not what they give",
        'suspect that run\'s kernel or device. Record with values="all" to narrow it down to one op.',
    ),
    Cause.STAND_IN: (
        "An op without a rule gave other results for like inputs",
        "if it draws random numbers, seed both runs alike. If not, check its kernel.",
    ),
}
_BACKWARD_ADVICE = "look for a gradient hook or a custom backward at this module."


@attrs.frozen
class Row:
    """A step: the ops of each stream that lead from tensors that both have to one more that both have.

    An error is the norm of a difference over that of the finer stream's tensor; for integers, the share that differ.

    Attributes:
        scope: The module path of the step, as the first stream spells it. An ONNX model takes the other's.
        a: The op of the first stream that ends the step. ``a_index`` is its position in ``graph.ops``.
        b: That of the second stream.
        error_in: The largest error among the tensors that the two sides read.
        error_out: The error of their results.
        limit: The ``error_out`` that the inputs and rounding explain.
        blamed: Whether the step makes error of its own, or is the first to read data that differs.
        error_made: The error of the results when both sides start from the same values.
        cause: Why it is blamed, if it is. ``detail`` may name the weight or the setting.
        a_indices: The positions of the step's ops in the first stream. It has none if only the second does something.
    """

    scope: str
    a: OpIr
    b: OpIr
    a_index: int
    b_index: int
    error_in: float
    error_out: float
    limit: float
    blamed: bool
    error_made: float = 0
    cause: Cause | None = None
    detail: str = ""
    a_indices: tuple[int, ...] = ()
    b_indices: tuple[int, ...] = ()


@attrs.frozen
class Coverage:
    """How much of a stream was compared. Ops that only change a layout or a dtype do not count.

    Attributes:
        compared: The number of ops that lead to a compared tensor.
        missed: The positions of the others.
        lone_outputs: The names of the outputs that the other stream has nothing for.
    """

    compared: int = 0
    missed: tuple[int, ...] = ()
    lone_outputs: tuple[str, ...] = ()


@attrs.frozen(repr=False)
class StreamComparison:
    """What ``compare_streams`` found. It prints as a report.

    Attributes:
        rows: The steps, in the order of the ops of ``a``.
        description: What was compared, and with what tolerance.
        coverage: That of ``a``, and that of ``b``.
        drift: The largest error among the streams' results, if any were paired. It does not affect ``ok``.
        random_inputs: The names of the inputs that were not given, and got random values.
    """

    a: Graph
    b: Graph
    rows: Sequence[Row]
    description: str
    coverage: tuple[Coverage, Coverage] = (Coverage(), Coverage())
    drift: float | None = None
    random_inputs: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        """Whether no step is blamed, and enough was compared for that to mean something."""
        return self.first is None and self._is_conclusive

    @property
    def first(self) -> Row | None:
        """The earliest blamed row. Within a step of a recording, data that differs comes before all else."""
        blamed = (row for row in self.rows if row.blamed)
        return min(blamed, key=lambda row: (origin_of(row.a).step, row.cause not in _DATA), default=None)

    @property
    def verdict(self) -> str:
        """The report's first sentence."""
        if first := self.first:
            if first.cause in _DATA:
                return f"{_EXPLANATIONS[first.cause][0]}, first {_where(first)}."
            return f"The streams part {_where(first)}."
        if self._is_conclusive:
            return "The streams agree: no step makes more error than it may."
        return "Too little could be paired to say whether the streams agree."

    @property
    def _is_conclusive(self) -> bool:
        """Whether most of one stream was compared, with all of its outputs. The other may go on for longer."""
        return bool(self.rows) and any(
            side.compared >= 4 * len(side.missed) and not side.lone_outputs for side in self.coverage
        )

    def __repr__(self) -> str:
        lines = [self.verdict]
        if first := self.first:
            lines += self._finding(first)
        elif not self._is_conclusive:
            lines.append("Try: make both streams of the same model, with inputs of the same shapes.")
        if self.drift == math.inf:
            lines.append("In the end, one side's results have a NaN or an infinity where the other's have none.")
        elif self.drift:
            lines.append(f"The results are {self.drift:.2g} apart in the end.")
        lines.append(self.description)
        if self.random_inputs:
            lines.append(f"Random, since they were not given: {', '.join(self.random_inputs)}.")
        for name, graph, side in zip("ab", (self.a, self.b), self.coverage, strict=True):
            if side.missed:
                total, start = side.compared + len(side.missed), side.missed[0]
                lines.append(
                    f"Not compared: {len(side.missed):,} of the {total:,} computing ops of {name}, "
                    f"the first being #{start} ({graph.ops[start].name})."
                )
            if side.lone_outputs:
                lines.append(f"Not compared: the outputs {abridged(side.lone_outputs, _MAX_LATER)} of {name}.")
        return "\n".join(map(printable, lines))

    def _finding(self, row: Row) -> list[str]:
        lines = _listing("a", self.a, row.a_indices, row.a_index) + _listing("b", self.b, row.b_indices, row.b_index)
        cause, advice = _EXPLANATIONS[row.cause or Cause.OPS]
        if row.cause is Cause.OPS and origin_of(row.a).backward:
            advice = _BACKWARD_ADVICE
        dtypes = (tensor.dtype for op in (row.a, row.b) for tensor in op.inputs + op.outputs)
        cause = ": ".join(filter(None, [cause.format(dtype=max(dtypes, key=epsilon_of)), row.detail]))
        lines += [_errors(row), f"{cause}.", f"Try: {advice}"]
        later = [f"#{one.a_index} ({one.scope or one.a.name})" for one in self.rows if one.blamed and one is not row]
        if later:
            lines.append(f"Also blamed: {abridged(later, _MAX_LATER, counted=True)}.")
        return lines


def _where(row: Row) -> str:
    """The module, the pass and the step, and the user's line."""
    origins = origin_of(row.a), origin_of(row.b)
    step, backward = max(origin.step for origin in origins), any(origin.backward for origin in origins)
    when = "in the backward pass" + f" of step {step}" * bool(step) if backward else f"in step {step}" * (step > 1)
    places = [origin.place for origin in (origins if row.a_indices else origins[::-1]) if origin.place]
    parts = [
        f"in scope {row.scope}" if row.scope else f"at op #{row.a_index}",
        when,
        *(f"at {place}" for place in places[:1]),
    ]
    return ", ".join(filter(None, parts))


def _errors(row: Row) -> str:
    going_in = f"Relative error: {row.error_in:.2g} going in"
    if math.isinf(row.error_out):
        return f"{going_in}. Coming out, one side has a NaN or an infinity where the other has none."
    explained = f", where up to {row.limit:.2g} would be explained" * bool(row.limit)
    return f"{going_in}, and {row.error_out:.2g} coming out{explained}."


def _listing(name: str, graph: Graph, indices: Sequence[int], last: int) -> list[str]:
    printer = Printer(graph)
    if not indices:
        return [f"  {name}: no op here; the nearest is #{last} ({graph.ops[last].name})"]
    lines = [f"  {name}: {len(indices) - _MAX_OPS:,} more ops, then"] * (len(indices) > _MAX_OPS)
    return lines + [f"  {name} #{index}  {printer.line(graph.ops[index])}" for index in indices[-_MAX_OPS:]]
