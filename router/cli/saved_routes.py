"""`--routes`: a file from `opstream tune`, in place of `--runner` and `--route`."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

import ir
from router.cli.failures import BadInputError, warn
from router.tools.selection import origin_of, select_ops, why_none
from runners.specs import RunnerLike


def routed(
    graph: ir.Graph,
    runner: str,
    routes: Mapping[str, str],
    saved: Path | None,
    allowed: Sequence[str],
    *,
    will_run: bool = True,
    needs_sizes: bool = False,
) -> tuple[ir.Graph, RunnerLike, Mapping[Any, RunnerLike]]:
    """The graph, the runner and the routes for a client. If it `needs_sizes`, it gets those that it was tuned at."""
    if saved is None:
        if allowed:
            raise BadInputError("--allow is for the servers in a file of routes: add --routes")
        _warn_of_empty_scopes(graph, routes)
        return graph, runner, routes
    if routes or is_runner_given():
        raise BadInputError("--routes takes the place of --runner and --route; to name one of its servers, use --allow")
    from router.tools.tuning.file import read  # Most commands do without the tuner's imports.
    from router.tools.tuning.routes import resolved

    file = read(saved)
    graph = file.graph.numbered(graph)
    _warn_of_empty_scopes(graph, file.routes)
    if needs_sizes and (sizes := {name: size for name, size in file.sizes.items() if name in graph.dims}):
        graph = graph.with_sizes(**sizes)
    return graph, *file.as_routes().arguments(resolved(allowed) if will_run else {}, connect=will_run)


def _warn_of_empty_scopes(graph: ir.Graph, keys: Iterable[str]) -> None:
    for key in keys:
        glob = key.removeprefix("scope:")
        if glob != key and not any(origin_of(op).in_scope(glob) for op in graph.ops):
            has_dots = any(select_ops(graph, scopes=[glob]))
            why = "write it as opstream inspect --ops does, with slashes between modules"
            warn(f"the route {key!r} is not used: {why if has_dots else why_none(graph, [glob], None, None)}")


def is_runner_given() -> bool:
    return click.get_current_context().get_parameter_source("runner") is not ParameterSource.DEFAULT
