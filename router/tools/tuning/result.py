"""What ``tune`` returns."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from ir.files import atomic_write
from ir.text import printable
from router.client import Client
from router.tools.tuning.file import RoutesFile, read
from router.tools.tuning.report import report_lines
from router.tools.tuning.routes import resolved
from runners import Runner
from runners.specs import RunnerLike


class Tuning:
    """Routes for one graph, from ``tune`` or ``Tuning.load``. It prints as a report."""

    def __init__(self, file: RoutesFile, runners: Mapping[str, Runner], /) -> None:
        self._file, self._runners = file, runners

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Tuning":
        """Reads what ``save`` wrote, edited or not. It connects to nothing."""
        return Tuning(read(path), {})

    @property
    def runner(self) -> str:
        """The name of the runner for the ops that no route matches."""
        return self._file.runner

    @property
    def routes(self) -> dict[str, str]:
        """The names of other runners, by keys such as ``"#10:20"``, for the ops from 10 up to 20."""
        return dict(self._file.routes)

    @property
    def sizes(self) -> dict[str, int]:
        """The values that the graph's named sizes had."""
        return dict(self._file.sizes)

    def client(self, runners: Sequence[RunnerLike] = ()) -> Client:
        """A new client that replays the graph by these routes, and refuses any other graph.

        Args:
            runners: For loaded routes, the servers that they may connect to, and instances of your own runners.
        """
        return self._file.as_routes().client({**self._runners, **resolved(runners)})

    def to_json(self) -> dict[str, Any]:
        """What ``save`` writes, with the measurements under ``"measured"``."""
        return attrs.asdict(self._file)

    def save(self, path: str | os.PathLike[str]) -> None:
        with atomic_write(path) as file:
            file.write(encoded(self))

    def __repr__(self) -> str:
        return printable(f"<Tuning for {' and '.join(self._file.as_routes().names)}; replay with its client()>")

    def __str__(self) -> str:
        lines = report_lines(self._file.as_routes(), self._file.sizes, self._file.measured)
        return "\n".join(map(printable, lines))


def encoded(tuning: Tuning) -> bytes:
    return f"{json.dumps(tuning.to_json(), indent=2)}\n".encode()
