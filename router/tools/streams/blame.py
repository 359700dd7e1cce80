"""Decides, pair by pair, whether a step makes error or only inherits it."""

import math
from collections.abc import Iterator, Sequence

import attrs

import ir
from ir import OpIr
from ir.dtype import Array
from ir.ops.elementwise import Elementwise
from ir.unknown import StandIn
from router.tools.matching import is_numbered
from router.tools.mismatch import Tolerance
from router.tools.selection import origin_of
from router.tools.streams.data import DataCheck, Difference, kind_of_data
from router.tools.streams.distance import distance, epsilon_of, is_rearranged
from router.tools.streams.lockstep import Lockstep, Value
from router.tools.streams.pairing import Pair
from router.tools.streams.report import Cause
from router.tools.streams.stream import Stream, is_view, name_of, settings_of

_JUMP = 10
"""The factor by which one error must exceed another to be of another order."""

_HALF = 1e-4  # Only the half types have a larger epsilon.
_MAX_SUSPECTS = 32
_SHORT_SUMS = (Elementwise, ir.MeanOpIr, ir.LayerNormOpIr, ir.RmsNormOpIr, ir.BatchNormOpIr)


def rounding_limit(epsilon: float, *, has_long_sums: bool = True) -> float:
    """The relative error that a sound step stays within. Long sums add up in f32 even where they are of halves."""
    if epsilon > _HALF:
        return (8 if has_long_sums else 4) * epsilon
    return (256 if has_long_sums else 16) * epsilon


@attrs.define(eq=False)
class Step:
    """The ops of each stream that lead to a pair from earlier pairs, and what was measured there.

    Attributes:
        positions: Those of the ops, in each stream.
        suspects: The earlier steps that lead here, disagree, and have not been accepted.
        epsilon: That of the coarsest dtype since the last accepted pairs.
        size: The root mean square of the leader's result.
        made: The difference between the results when both sides start from the same values.
        allowed: What rounding explains of that.
    """

    pair: Pair
    positions: Sequence[list[int]]
    suspects: list["Step"]
    epsilon: float
    error_in: float
    error_out: float
    size: float
    made: float
    allowed: float = 0
    cause: Cause = Cause.OPS
    detail: str = ""
    difference: Difference | None = None
    is_accepted: bool = False
    is_blamed: bool = False

    @property
    def agrees(self) -> bool:
        return min(self.made, self.error_out) <= self.allowed


class Judge:
    """A pair that disagrees may be two different tensors, or an error of no consequence, such as that of a mean near 0.

    So it is only a suspect at first. It is cleared if the streams agree again further on, and blamed if they still
    disagree at a pair that is certain.

    Attributes:
        steps: Those that were accepted or blamed, in the order in which they were measured.
    """

    def __init__(
        self, streams: Sequence[Stream], lockstep: Lockstep, data: DataCheck, tolerance: Tolerance, epsilon: float
    ) -> None:
        self._streams, self._lockstep, self._data = streams, lockstep, data
        self._tolerance, self._epsilon = tolerance, epsilon
        self._reached: tuple[dict[int, Step], dict[int, Step]] = {}, {}
        self._faulty: set[tuple[int, int]] = set()  # The ops of blamed steps, by stream and position.
        self.steps: list[Step] = []

    def judge(self, pair: Pair, values: Sequence[Value], shadow: Array) -> None:
        earlier = [reached.get(tensor.id) for reached, tensor in zip(self._reached, pair.tensors, strict=True)]
        settled = [bool(step and step.is_accepted) for step in earlier]
        if all(settled) and not pair.is_certain:
            return
        step = self._measure(pair, values, shadow, settled)
        is_certain = pair.is_certain
        if self._is_other_layout(step, values[self._lockstep.leader].actual, shadow):
            if pair.tensors[0].shape != pair.tensors[1].shape:
                return
            is_certain = False
        if step.difference and step.difference.is_certain:
            self._blame(step)
        elif any(one.is_blamed or self._faulty.intersection(self._ops_of(one)) for one in (step, *step.suspects)):
            pass  # A fault that has been blamed already explains it.
        elif (step.agrees or is_certain) and (setting := self._lasting_setting(step)):
            self._blame(setting)
        elif step.agrees:
            diluted = (one for one in step.suspects if one.cause is not Cause.ROUNDING and one.made < _JUMP * step.made)
            self._blame(next(diluted, None))
        elif is_certain or step.cause in (Cause.STORED, Cause.STAND_IN):
            # A large error that has all but gone by now was that of two different tensors.
            likely = (one for one in step.suspects if min(one.made, 1) <= max(_JUMP * step.made, 0.1))
            self._blame(next(likely, step))
        else:
            self._register(step, settled)
            return
        step.is_accepted = True
        if not step.is_blamed:
            self.steps.append(step)
        if step.is_blamed or not settled[self._lockstep.follower]:
            self._lockstep.accept(pair, values)
        self._register(step, settled)

    def _lasting_setting(self, step: Step) -> Step | None:
        """The first suspect whose setting differs, if it still shows and only the same ops have followed it.

        Its error may be far smaller by now, as a learning rate's is once the update is added to a weight.
        """
        causes = [one.cause for one in (*step.suspects, step) if one.cause is not Cause.OPERANDS]
        if set(causes) != {Cause.SETTINGS} or (step.agrees and len(causes) > 1):  # One scale may undo another.
            return None
        if min(step.made, step.error_out) <= self._tolerated(step, rounding_limit(step.epsilon, has_long_sums=False)):
            return None
        return next((one for one in step.suspects if one.cause is Cause.SETTINGS), None)

    def _is_other_layout(self, step: Step, reference: Array, shadow: Array) -> bool:
        """One side may have the batch first and the other the sequence."""
        if step.agrees or step.made < 0.5 or step.pair.is_result or step.cause is Cause.ROUNDING:
            return False
        if step.difference and step.difference.is_certain:
            return False
        return is_rearranged(reference, shadow, rounding_limit(step.epsilon) / 4)

    def _blame(self, step: Step | None) -> None:
        if step and not step.is_blamed:
            step.is_blamed = True
            self.steps.append(step)
            self._faulty.update(self._ops_of(step))

    def _ops_of(self, step: Step) -> Iterator[tuple[int, int]]:
        for side, stream in enumerate(self._streams):
            yield from ((side, index) for index in step.positions[side] if not is_view(stream.ops[index]))

    def _register(self, step: Step, settled: Sequence[bool]) -> None:
        for side, tensor in enumerate(step.pair.tensors):
            if not settled[side] and tensor.id in self._streams[side].producers:
                self._reached[side][tensor.id] = step

    def _measure(self, pair: Pair, values: Sequence[Value], shadow: Array, settled: Sequence[bool]) -> Step:
        sources: dict[Step, None] = {}
        positions, epsilons = [], [epsilon_of(tensor.dtype) for tensor in pair.tensors]
        for stream, tensor, reached in zip(self._streams, pair.tensors, self._reached, strict=True):
            own, handles = stream.ancestry(tensor, reached)
            positions.append(own)
            sources |= dict.fromkeys(reached[handle] for handle in handles if handle in reached)
            epsilons += [epsilon_of(one.dtype) for index in own for one in stream.ops[index].inputs]
            epsilons += [self._epsilon for handle in handles if _may_be_computed(stream, handle)]
        unsettled = [source for source in sources if not source.is_accepted]
        suspects = list(dict.fromkeys(one for source in unsettled for one in (*source.suspects, source)))
        suspects.sort(key=lambda one: one.pair.ops)
        errors = [source.error_out if source.is_accepted else source.error_in for source in sources]
        error_in = max([*errors, *(self._data.errors.get(index, 0) for index in positions[0])], default=0)

        leader, follower = values[self._lockstep.leader], values[self._lockstep.follower]
        error_out, size = distance(leader.actual, follower.actual, leader.floor)
        reference = leader.actual if settled[self._lockstep.leader] else leader.computed
        is_same = reference is leader.actual and shadow is follower.actual
        made = error_out if is_same else distance(reference, shadow, leader.floor)[0]
        # A mask that differs, as one for the top k may at a tie, puts its infinities in other places.
        is_tipped = any(source.error_out and not source.pair.tensors[0].dtype.is_float for source in sources)
        if math.isinf(error_out) and math.isfinite(error_in) and not is_tipped:
            made = math.inf
        epsilon = max(epsilons + [source.epsilon for source in unsettled])
        step = Step(pair, positions, suspects[:_MAX_SUSPECTS], epsilon, error_in, error_out, size, made)
        self._explain(step)
        if step.agrees and pair.tensors[0].dtype.is_float:
            self._check_stored(
                step, [None if done else value.deviation for value, done in zip(values, settled, strict=True)]
            )
        return step

    def _explain(self, step: Step) -> None:
        """Sets what the step may make, and what would be the cause if it made more."""
        everything = [
            [stream.ops[index] for index in own] for stream, own in zip(self._streams, step.positions, strict=True)
        ]
        old, new = ([op for op in ops if not is_view(op)] for ops in everything)
        is_float = step.pair.tensors[0].dtype.is_float
        dtypes = [
            {one.dtype for op in ops for one in op.inputs + op.outputs if one.dtype.is_float} for ops in everything
        ]
        has_long_sums = bool(step.suspects) or not all(isinstance(op, _SHORT_SUMS) for op in old + new)
        allowed = rounding_limit(step.epsilon, has_long_sums=has_long_sums)
        differences = (self._data.differences[index] for index in step.positions[0] if index in self._data.differences)
        step.difference = max(differences, key=lambda difference: difference.is_certain, default=None)
        if step.difference:
            step.cause, step.detail = step.difference.cause, step.difference.detail
        elif table := self._precomputed(step):
            step.cause, step.detail = table
        elif list(map(name_of, old)) != list(map(name_of, new)):
            step.cause = Cause.OPS
        elif any(isinstance(op, StandIn) for op in old[-1:] + new[-1:]):
            step.cause = Cause.STAND_IN
            allowed = allowed + _JUMP**2 * step.error_in if is_float else math.inf if step.error_in else 0
        elif changed := _changed_settings(old, new, step.epsilon):
            step.cause, step.detail = Cause.SETTINGS, changed
            if len(old) == 1 and dtypes[0] == dtypes[1] and not step.suspects and _differ_in_numbers(old[0], new[0]):
                allowed = step.epsilon  # One kernel on the same values: all of the difference is the setting's.
        elif dtypes[0] != dtypes[1] or math.isinf(step.made):
            step.cause = Cause.ROUNDING
            is_elementwise = all(isinstance(op, Elementwise) for op in old)
            allowed = rounding_limit(step.epsilon, has_long_sums=not (is_elementwise and step.epsilon > _HALF))
            if not is_float and not step.suspects:
                allowed = math.inf  # A comparison or an argmax near a tie may fall either way.
            elif old and origin_of(old[-1]).backward:
                allowed = 4 * rounding_limit(step.epsilon)  # Sound gradients cancel more than activations.
        else:
            step.cause = Cause.OPERANDS
        step.allowed = self._tolerated(step, allowed)

    def _precomputed(self, step: Step) -> tuple[Cause, str] | None:
        """The cause if one side has as data what the other computes of data alone, such as some rows of a table."""
        sides = list(zip(self._streams, step.pair.tensors, self._reached, strict=True))
        for (stream, tensor, _), (other, computed, reached) in (sides, sides[::-1]):
            if name := stream.data_name(tensor):
                sources = [other.names.get(handle, "") for handle in other.ancestry(computed, reached)[1]]
                if all(sources):
                    detail = f"{name}, and what the other side makes of {', '.join(sources[:3]) or 'nothing'}"
                    return kind_of_data([(stream, name), *((other, source) for source in sources)]), detail
        return None

    def _check_stored(self, step: Step, deviations: Sequence[float | None]) -> None:
        """Blames a stored value that is far from what its ops give, unless the other stream's is as noisy."""
        tensors = step.pair.tensors
        noise = [
            (deviation or 0) / epsilon_of(tensor.dtype) for deviation, tensor in zip(deviations, tensors, strict=True)
        ]
        side = int(noise[1] > noise[0])
        backward = origin_of(self._streams[side].ops[step.pair.ops[side]]).backward
        allowed = self._tolerated(step, max(rounding_limit(step.epsilon), 1e-3 if backward else 1e-4))
        made = deviations[side] or 0
        stands_out = noise[side] > _JUMP * noise[1 - side] and made > _JUMP * (deviations[1 - side] or 0)
        if made > allowed and stands_out and step.error_out > max(allowed, 4 * step.error_in):
            step.made, step.allowed, step.suspects = made, allowed, []
            step.cause, step.detail = Cause.STORED, f"in stream {'ab'[side]}"

    def _tolerated(self, step: Step, rounding: float) -> float:
        """The limit on the step's error: ``rounding``, unless it is of floats and the user gave a tolerance."""
        if not step.pair.tensors[0].dtype.is_float:
            return rounding
        rtol, atol = self._tolerance.rtol, self._tolerance.atol or 0
        return (rounding if rtol is None else rtol) + atol / step.size


def _may_be_computed(stream: Stream, handle: int) -> bool:
    """Whether it is a table that an importer may have computed ahead, in any of the stream's dtypes."""
    constant = stream.constants.get(handle)
    if not constant or stream.is_recording:
        return False
    return constant.dtype.is_float and constant.ir.size > 1 and is_numbered(stream.names[handle])


def _changed_settings(old: Sequence[OpIr], new: Sequence[OpIr], epsilon: float) -> str:
    changes = []
    for ours, theirs in zip(map(settings_of, old), map(settings_of, new), strict=True):
        for name in ours.keys() & theirs.keys():
            x, y = ours[name], theirs[name]
            if isinstance(x, int | float) and isinstance(y, int | float) and float in (type(x), type(y)):
                if not math.isclose(x, y, rel_tol=epsilon) and repr(x) != repr(y):
                    changes.append(f"{name}={x:.7g} against {y:.7g}")
            elif x != y:
                changes.append(f"{name}={x} against {y}")
    return ", ".join(sorted(changes))


def _differ_in_numbers(old: OpIr, new: OpIr) -> bool:
    """Whether only floats differ among the settings. Others, such as an absent scale, may be two spellings of one."""
    ours, theirs = settings_of(old), settings_of(new)
    return all(
        value == theirs.get(name) or type(value) is type(theirs.get(name)) is float for name, value in ours.items()
    )
