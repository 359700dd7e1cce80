"""A runner that routes ops to others."""

from collections.abc import Mapping
from typing import Any

from ir import OpIr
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
        self.in_process = any(runner.in_process for runner in runners)
        numpy = next((runner for runner in runners if type(runner) is NumpyRunner), None) or NumpyRunner()
        self.placer = Placer(first, list(map(Rule.of, routes or {}, targets)), numpy, strict=strict)

    @property
    def name(self) -> str:
        return self.placer.default.name + (" with routes" if self.placer.rules else "")

    def declines(self, op: OpIr) -> str | None:
        decision = self.placer.place(op)
        return None if decision.runner else decision.objections

    def without_fallback(self) -> Runner:
        return RoutingRunner(*self._arguments, strict=True)

    def open(self) -> Session:
        default = self.placer.default
        return RoutingSession(self.placer) if self.placer.rules or default.needs_fallback else opened(default)
