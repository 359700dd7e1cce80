"""Finds the runner that a string, such as ``"numpy"``, stands for."""

from typing import TypeAlias

from runners.errors import BadRunnerError
from runners.numpy import NumpyRunner
from runners.remote.runner import RemoteRunner
from runners.runner import Runner

RunnerLike: TypeAlias = str | Runner


def resolve(runner: RunnerLike) -> Runner:
    if isinstance(runner, Runner):
        return runner
    if runner == "numpy":
        return NumpyRunner()
    if isinstance(runner, str) and "://" in runner:
        return RemoteRunner(runner)
    raise BadRunnerError(f"{runner!r} is not a runner; use numpy, tcp://HOST:PORT, tls://HOST:PORT or a runners.Runner")
