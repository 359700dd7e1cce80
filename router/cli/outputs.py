"""The statistics that `replay` prints for each output."""

from collections.abc import Mapping

import numpy as np

import ir
from ir.dtype import Array
from router.cli.jsonform import tensor_json
from router.cli.terminal import print_table

_STATISTICS = ("min", "mean", "max")


class OutputSummary:
    """The minimum, mean and maximum of an output, which may arrive in parts."""

    def __init__(self, tensor: ir.TensorIr, *parts: Array) -> None:
        self.tensor = tensor
        self._count, self._sum = 0, 0.0
        self._extremes: Array = np.empty(0, tensor.dtype.numpy)
        for part in parts:
            self.add(part)

    def add(self, part: Array) -> None:
        if part.size:
            with np.errstate(all="ignore"):
                candidates = np.concatenate([self._extremes, [part.min(), part.max()]])
                self._extremes = np.array([candidates.min(), candidates.max()])
                self._count, self._sum = self._count + part.size, self._sum + part.sum(dtype=np.float64).item()

    def statistics(self) -> dict[str, float | None]:
        if not self._count:
            return dict.fromkeys(_STATISTICS)
        least, greatest = (value.item() for value in self._extremes)
        return dict(zip(_STATISTICS, (least, self._sum / self._count, greatest), strict=True))


def outputs_json(summaries: Mapping[str, OutputSummary]) -> list[dict[str, object]]:
    return [tensor_json(name, summary.tensor) | summary.statistics() for name, summary in summaries.items()]


def print_outputs(summaries: Mapping[str, OutputSummary]) -> None:
    rows = ((name, str(summary.tensor), *_formatted(summary)) for name, summary in summaries.items())
    print_table(("output", "type", *_STATISTICS), rows, right=_STATISTICS)


def _formatted(summary: OutputSummary) -> list[str]:
    return ["-" if value is None else f"{value:.6g}" for value in summary.statistics().values()]
