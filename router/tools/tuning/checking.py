"""Holds runners to the rules of ``compare``, with NumPy as the reference."""

from collections.abc import Collection, Sequence

from ir.dtype import Array
from router.client import Client
from router.tools.comparing import OpByOp
from router.tools.fusion import FusionSearch
from router.tools.mismatch import Mismatch, Tolerance
from router.tools.stepping import Stepper
from router.tools.tuning.costs import Workload
from router.tools.tuning.identity import number_of
from router.tools.tuning.trial import Trial
from runners import Runner

REFERENCE = "numpy"
Faults = dict[int, str]
"""What is wrong, by the op's position."""


class Checker:
    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self._expected: Sequence[Array] | None = None

    def each_op(self, runner: Runner, among: Collection[int]) -> tuple[Faults, Faults]:
        """The runner's faults ``among`` some ops, and NumPy's own: where the runner is nearer to an f64 run."""
        graph, stepper = self._workload.graph, self._stepper()
        with Client(strict=True) as reference, Client(runner, strict=True) as client, Client() as numpy:
            search = OpByOp(graph, {REFERENCE: reference, "it": client}, numpy, Tolerance())
            search.run(stepper, among)
        self._expected = [stepper[tensor.id] for tensor in graph.outputs.values()]
        theirs: Faults = {}
        ours: Faults = {}
        for found in search.findings:
            guilty = ours if found.failed == REFERENCE or found.nearer == "it" else theirs
            guilty[found.index] = str(found.mismatch or found.cause).removeprefix("on it, ")
        return theirs, ours

    def together(self, trial: Trial) -> Faults:
        """Ops that are right one by one, and wrong in a replay. They are looked for only if the outputs have moved."""
        tolerance = Tolerance()
        if self._expected is not None and all(
            wanted.shape == found.shape and tolerance.allows(Mismatch.of(wanted, found))
            for wanted, found in zip(self._expected, trial.outputs, strict=True)
        ):
            return {}
        fault = FusionSearch(trial.client, self._workload.graph, self._workload.inputs, tolerance).find()
        if fault is None or fault.is_tie:
            return {}
        numbers = (number for op in fault.ops if (number := number_of(op)) is not None)
        return dict.fromkeys(numbers, f"only when replayed with its neighbours: {fault.mismatch}")

    def _stepper(self) -> Stepper:
        graph = self._workload.graph
        return Stepper(graph, self._workload.inputs, [x.id for x in graph.outputs.values()], only=self._workload.live)
