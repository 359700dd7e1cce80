"""A runner that routes ops to others."""

from collections.abc import Mapping
from typing import Any

from ir import OpIr
from ir.memory import default_memory
from runners.errors import BadRunnerError
from runners.numpy import NumpyRunner
from runners.routing.placement import Placer
from runners.routing.rules import Rule
from runners.routing.session import RoutingSession, opened
from runners.runner import Runner
from runners.session import Session
from runners.specs import RunnerLike, resolve


class RoutingRunner(Runner):
    """Runs ops on ``default``, unless ``routes`` send them elsewhere. NumPy runs those that the others decline."""

    needs_fallback = False

    def __init__(
        self, default: RunnerLike = "numpy", routes: Mapping[Any, RunnerLike] | None = None, *, strict: bool = False
    ) -> None:
        if not isinstance(routes, Mapping | None):
            raise BadRunnerError(f"routes is a dict, such as {{'conv*': 'torch'}}, not {routes!r}")
        specs = [default, *(routes or {}).values()]
        by_spec = {spec: resolve(spec) for spec in dict.fromkeys(spec for spec in specs if isinstance(spec, str))}
        first, *targets = runners = [by_spec[spec] if isinstance(spec, str) else resolve(spec) for spec in specs]
        if strict:
            stricter = {runner: runner.without_fallback() for runner in runners}
            first, *targets = runners = [stricter[runner] for runner in runners]
        self._arguments = first, dict(zip(routes or {}, targets, strict=True))
        self._local = [runner for runner in runners if runner.in_process]
        self.in_process = bool(self._local)
        numpy = next((runner for runner in runners if type(runner) is NumpyRunner), None) or NumpyRunner()
        self.placer = Placer(first, list(map(Rule.of, routes or {}, targets)), numpy, strict=strict)

    @property
    def name(self) -> str:
        return self.placer.default.name + (" with routes" if self.placer.rules else "")

    @property
    def device_memory(self) -> int | None:  # type: ignore[override]
        """That of the smallest, where the host is one of the places that an op may be routed to."""
        sizes = [runner.device_memory for runner in self._local]
        return min(size or default_memory() for size in sizes) if any(sizes) else None

    def declines(self, op: OpIr) -> str | None:
        decision = self.placer.place(op)
        return None if decision.runner else decision.objections

    def without_fallback(self) -> Runner:
        return RoutingRunner(*self._arguments, strict=True)

    def open(self) -> Session:
        default = self.placer.default
        return RoutingSession(self.placer) if self.placer.rules or default.needs_fallback else opened(default)


def may_decompose(runner: Runner) -> bool:
    """Whether a built-in op may be run as simpler ones."""
    if not isinstance(runner, RoutingRunner):
        return runner.needs_fallback
    return any(map(may_decompose, [runner.placer.default, *(rule.runner for rule in runner.placer.rules)]))
