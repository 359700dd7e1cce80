"""Which runners are installed, and which ops and dtypes each of them supports."""

import enum
from collections.abc import Iterator, Mapping, Sequence

import attrs
import numpy as np

import ir
from ir.passes.lowering import lowered
from runners import RemoteRunner, Runner
from runners.specs import RunnerLike, factories, resolve

__all__ = ["Level", "OpSupport", "Support", "survey"]


class Level(enum.StrEnum):
    """How a runner supports an op in one dtype. ``PARTLY`` is for some options or shapes, and not for others."""

    NATIVE = "native"
    DECOMPOSED = "decomposed"
    PARTLY = "partly"
    DECLINED = "declined"


@attrs.frozen
class OpSupport:
    """A level for each dtype that the op has, and the reasons that the runner gave for declining it."""

    dtypes: Mapping[ir.DType, Level]
    reasons: tuple[str, ...]

    @property
    def level(self) -> Level:
        """The level over all dtypes."""
        return _combined(set(self.dtypes.values()))


@attrs.frozen
class Support:
    """What a runner supports, by op name. If it cannot be asked, ``problem`` says why, and there are no ops."""

    runner: str
    ops: Mapping[str, OpSupport] = attrs.field(factory=dict)
    problem: str | None = None


def survey(*runners: RunnerLike) -> list[Support]:
    """Asks ``runners``, or else all that are installed, about the sample calls of each built-in op. Nothing runs."""
    calls = _sample_calls()
    found = []
    for spec in runners or factories():
        name = spec.name if isinstance(spec, Runner) else spec
        try:
            runner = resolve(spec)
            if isinstance(runner, RemoteRunner):
                found.append(Support(name, problem="a server takes what its own runner takes; ask on its machine"))
            else:
                found.append(Support(name, {op: _ask(runner, by_dtype) for op, by_dtype in calls.items()}))
        except ir.OpstreamError as error:
            found.append(Support(name, problem=str(error)))
        except Exception as error:
            found.append(Support(name, problem=f"asking it raised {type(error).__name__}: {error}"))
    return found


def _sample_calls() -> dict[str, dict[ir.DType, list[ir.OpIr]]]:
    from runners.testing.case import Case, samples  # The table is large, and no other command needs it.
    from runners.testing.table import ROWS

    def calls(name: str, dtype: ir.DType) -> Iterator[ir.OpIr]:
        if not (name.startswith(("max_pool", "avg_pool")) and name.endswith("_backward")):
            yield from (Case(name, sample).op for sample in samples(ROWS[name], dtype))
            return
        # The table runs PyTorch to generate these. Only shapes matter here, and the forward op's rule gives them.
        forward = name.removesuffix("_backward")
        for sample in samples(ROWS[forward], dtype):
            results = (np.zeros(out.shape, out.dtype.numpy) for out in Case(forward, sample).op.outputs)
            arguments = {key: value for key, value in sample.items() if key != "indices_dtype"}
            yield Case(name, arguments | dict(zip(("output_grad", "indices"), results, strict=False))).op

    return {name: {dtype: list(calls(name, dtype)) for dtype in ROWS[name].dtypes} for name in sorted(ROWS)}


def _ask(runner: Runner, calls: Mapping[ir.DType, Sequence[ir.OpIr]]) -> OpSupport:
    reasons: dict[str, None] = {}

    def level(op: ir.OpIr) -> Level:
        if not (reason := runner.declines(op)):
            return Level.NATIVE
        reasons[reason] = None
        return Level.DECOMPOSED if lowered(op, lambda step: not runner.declines(step)) else Level.DECLINED

    levels = {dtype: _combined(set(map(level, ops))) for dtype, ops in calls.items() if ops}
    return OpSupport(levels, tuple(reasons))


def _combined(levels: set[Level]) -> Level:
    if len(levels) == 1:
        return next(iter(levels))
    return Level.DECOMPOSED if levels == {Level.NATIVE, Level.DECOMPOSED} else Level.PARTLY
