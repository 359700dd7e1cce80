"""Finds the runner that a string, such as ``"numpy"``, stands for."""

from typing import TypeAlias

from ir import OpstreamError
from runners.numpy import NumpyRunner
from runners.runner import Runner

RunnerLike: TypeAlias = str | Runner


class UnknownRunnerError(OpstreamError, ValueError):
    """A spec names no runner that is here."""


def resolve(runner: RunnerLike) -> Runner:
    if isinstance(runner, Runner):
        return runner
    if runner == "numpy":
        return NumpyRunner()
    raise UnknownRunnerError(f"{runner!r} is not a runner; use 'numpy' or an instance of runners.Runner")
