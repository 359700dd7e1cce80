"""Finds the runner that a string, such as ``"torch:cuda:0"``, stands for."""

import difflib
import functools
import importlib
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

from ir import OpstreamError
from ir.plugins import entry_points
from runners.errors import BadRunnerError
from runners.runner import Runner

if TYPE_CHECKING:
    import distributed

RunnerLike: TypeAlias = str | Runner

BUILT_IN = {
    "numpy": "NumpyRunner",
    "numba": "NumbaRunner",
    "torch": "TorchRunner",
    "inductor": "InductorRunner",
    "onnxruntime": "OnnxRuntimeRunner",
    "dask": "DaskRunner",
}
"""Each is in the sub-package of its name, which is imported when it is first asked for."""


def built_in(name: str) -> Any:
    return getattr(importlib.import_module(f"runners.{name}"), BUILT_IN[name])


def factories() -> dict[str, Callable[[], Any]]:
    """For the name of each runner that is installed, what loads its class."""
    plugins = {point.name: point.load for point in entry_points("opstream.runners") if point.name not in BUILT_IN}
    return {name: functools.partial(built_in, name) for name in BUILT_IN} | plugins


def resolve(spec: "RunnerLike | distributed.Client") -> Runner:
    """A spec is an address, or a runner's name, which a colon and an argument for the runner may follow.

    A ``distributed.Client`` stands for its cluster.
    """
    if isinstance(spec, Runner):
        return spec
    if isinstance(spec, getattr(sys.modules.get("distributed"), "Client", ())):
        return _cluster(spec)
    if not isinstance(spec, str):
        raise BadRunnerError(f"a runner is a spec, such as 'numpy', or an instance of runners.Runner, not {spec!r}")
    name, colon, argument = spec.partition(":")
    if name in ("tcp", "tls"):
        from runners.remote.runner import RemoteRunner

        return RemoteRunner(spec)
    if name.partition("+")[0] == "dask":
        return _cluster(spec)
    try:
        factory = built_in(name) if name in BUILT_IN else _plugin(name)
        runner = factory(argument) if colon else factory()
    except OpstreamError:
        raise
    except Exception as error:
        raise BadRunnerError(f"the runner {spec!r} cannot be made: {type(error).__name__}: {error}") from error
    if not isinstance(runner, Runner):
        raise BadRunnerError(f"the plugin {name!r} gives {runner!r}, which is not a runners.Runner")
    return runner


def _cluster(spec: object) -> Runner:
    runner: Runner = built_in("dask")(spec)
    return runner


def _plugin(name: str) -> Any:
    known = factories()
    if name not in known:
        near = "".join(f" Did you mean {match!r}?" for match in difflib.get_close_matches(name, known, 1))
        names = ", ".join("dask+tcp://HOST:PORT" if other == "dask" else other for other in known)
        raise BadRunnerError(f"{name!r} is not a runner; use {names}, tcp://HOST:PORT or tls://HOST:PORT.{near}")
    return known[name]()
