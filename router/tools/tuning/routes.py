"""Routes as a file has them: runners by name, and ops by number."""

import hashlib
import itertools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import attrs

from ir import OpIr
from ir.errors import check_type
from ir.plugins import entry_points
from router.client import Client, queue_of
from router.tools.tuning.identity import Identity, number_of
from runners import BadRunnerError, Runner
from runners.remote.address import Address
from runners.routing.rules import Rule
from runners.specs import BUILT_IN, RunnerLike, resolve

Placement = tuple[str, ...]
"""The name of a runner for each op of a graph."""


@attrs.frozen
class Routes:
    """``rules`` have the keys of ``Client``'s routes, or ``#A:B`` for ops by number. The rest go to ``default``."""

    graph: Identity
    default: str
    rules: Mapping[str, str]

    @classmethod
    def of(cls, graph: Identity, placement: Placement, default: str) -> "Routes":
        rules = {key_of(span): name for span, name in spans(placement) if name != default}
        return cls(graph, default, rules)

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([self.default, *self.rules.values()]))

    @property
    def digest(self) -> str:
        return hashlib.sha256(repr((self.default, list(self.rules.items()))).encode()).hexdigest()[:16]

    def check_keys(self) -> None:
        for key in self.rules:
            Rule.of(self._key(key), _Unreached(""))

    def arguments(self, named: Mapping[str, Runner], *, connect: bool = True) -> tuple[Runner, dict[Any, Runner]]:
        """A client's runner and routes. Unless they are to ``connect``, a server need not be among the ``named``."""
        runners = {name: named.get(name) or _unnamed(name, connect) for name in self.names}
        return runners[self.default], {self._key(key): runners[name] for key, name in self.rules.items()}

    def client(self, named: Mapping[str, Runner]) -> Client:
        client = Client(*self.arguments(named))
        queue_of(client).admit = self.graph.numbered
        return client

    def _key(self, key: str) -> str | Callable[[OpIr], bool]:
        if not re.match("[#0-9]", key):
            return key
        if not (found := re.fullmatch(r"#([0-9]{1,18})(?::([0-9]{1,18}))?", key)):
            raise BadRunnerError(
                f"the route {key!r} is not an op's number, such as '#51', or a range, such as '#10:20'"
            )
        span = range(start := int(found[1]), int(found[2] or start + 1))
        if not span or span.stop > self.graph.op_count:
            raise BadRunnerError(f"the route {key!r} is not a part of the graph's ops, #0:{self.graph.op_count}")

        def is_in_span(op: OpIr) -> bool:
            return (number := number_of(op)) is not None and number in span

        is_in_span.__name__ = key  # What ``explain`` gives as the reason.
        return is_in_span


def spans(placement: Placement) -> Iterable[tuple[range, str]]:
    """Each stretch of ops that has one runner."""
    start = 0
    for name, group in itertools.groupby(placement):
        yield range(start, start := start + len(list(group))), name


def key_of(span: range) -> str:
    return f"#{span.start}" + f":{span.stop}" * (len(span) > 1)


def by_name(runners: Sequence[RunnerLike]) -> dict[str, RunnerLike]:
    """A spec is its own name. Of several instances with one name, the later ones get a number."""
    check_type(runners, list | tuple, "runners is a list, such as ['numba', 'tcp://host:7700']")
    found: dict[str, RunnerLike] = {}
    for runner in runners:
        if isinstance(runner, str) and runner.startswith(("tcp:", "tls:")):
            runner = str(Address.parse(runner))  # It refuses one with a token, which would be saved with the routes.
        elif not isinstance(runner, str):
            runner = resolve(runner)
        if runner not in found.values():
            name = runner if isinstance(runner, str) else _name_of(runner)
            numbered = (f"{name} ({number})" for number in itertools.count(2))
            found[next(one for one in itertools.chain([name], numbered) if one not in found)] = runner
    return found


def _name_of(runner: Runner) -> str:
    """A subclass must not pass for the built-in runner whose name it has inherited."""
    is_ours = type(runner).__module__.startswith("runners.")
    return type(runner).__name__ if runner.name.partition(":")[0] in BUILT_IN and not is_ours else runner.name


def resolved(runners: Sequence[RunnerLike]) -> dict[str, Runner]:
    return {name: resolve(runner) for name, runner in by_name(runners).items()}


class _Unreached(Runner):
    """Stands for a server, which counts as supporting every op, where nothing will run."""

    def __init__(self, name: str) -> None:
        self._name = name

    @property
    def name(self) -> str:
        return self._name

    def declines(self, op: OpIr) -> str | None:
        return None


def _unnamed(name: str, connect: bool) -> Runner:
    """A runner that only the file names. A file may come from anyone, so it gets none that leaves this process."""
    kind, _, argument = name.partition(":")
    is_plugin = kind not in BUILT_IN and any(point.name == kind for point in entry_points("opstream.runners"))
    if not (kind.partition("+")[0] in ("tcp", "tls", "dask") or (is_plugin and argument)):
        try:
            runner = resolve(name)
        except BadRunnerError as error:
            advice = " (A runner of your own must be passed to client(runners=[...]).)" * (kind not in BUILT_IN)
            raise BadRunnerError(f"the routes cannot be used: {error}{advice}") from None
        if runner.in_process:
            return runner
    if connect:
        raise BadRunnerError(
            f"the routes would send data to {name!r}, which you have not named. If you trust it, pass it to "
            "client(runners=[...]), or on the command line to --allow"
        )
    return _Unreached(name)
