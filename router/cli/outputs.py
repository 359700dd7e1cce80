"""How commands list a stream's inputs and outputs, and the statistics of a value."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

import ir
from ir.dim import described
from ir.dtype import Array
from ir.graph_data import all_dims
from router.cli.jsonform import print_json, tensor_json
from router.cli.terminal import print_lines, print_table, shortened

STATISTICS = ("min", "mean", "max")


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
            return dict.fromkeys(STATISTICS)
        least, greatest = (value.item() for value in self._extremes)
        return dict(zip(STATISTICS, (least, self._sum / self._count, greatest), strict=True))

    def formatted(self) -> list[str]:
        return ["-" if value is None else f"{value:.6g}" for value in self.statistics().values()]


def outputs_json(summaries: Mapping[str, OutputSummary]) -> list[dict[str, object]]:
    return [tensor_json(name, summary.tensor) | summary.statistics() for name, summary in summaries.items()]


def print_outputs(summaries: Mapping[str, OutputSummary]) -> None:
    rows = shortened([(name, str(summary.tensor), *summary.formatted()) for name, summary in summaries.items()])
    if rows:
        print_table(("output", "type", *STATISTICS), rows, right=STATISTICS)
    else:
        print_lines(["The stream has no outputs."])


def print_written(graph: ir.Graph, path: Path, *, as_json: bool) -> None:
    """Reports a stream that a command has saved."""
    sides = {"inputs": graph.inputs, "outputs": graph.outputs}
    if as_json:
        ports = {side: [tensor_json(name, one) for name, one in tensors.items()] for side, tensors in sides.items()}
        print_json(
            {"file": str(path), "op_count": len(graph.ops), "constant_count": len(graph.constants)}
            | ports
            | sizes_json(graph)
        )
        return
    print_lines([f"Wrote {len(graph.ops):,} ops and {len(graph.constants):,} constants to {path}."])
    print_lines(f"  {' '.join(row)}" for row in (*port_rows(graph), *size_rows(graph)))


def port_rows(graph: ir.Graph) -> list[Sequence[str]]:
    sides = {"input": graph.inputs, "output": graph.outputs, "state": graph.state}
    rows = ([(side, f"{name}: {tensor}") for name, tensor in tensors.items()] for side, tensors in sides.items())
    return [row for side in rows for row in shortened(side)]


def size_rows(graph: ir.Graph) -> list[Sequence[str]]:
    """The named sizes with their ranges, and the conditions on them."""
    conditions = [("condition", f"{one}" + f"    # {one.origin}" * bool(one.origin)) for one in graph.conditions]
    return [*shortened([("size", described(dim)) for dim in all_dims(graph).values()]), *shortened(conditions)]


def sizes_json(graph: ir.Graph) -> dict[str, object]:
    """The named sizes, the conditions and the state, each only if the graph has any."""
    parts = {
        "dims": [{"name": name, "min": dim.min, "max": dim.max} for name, dim in all_dims(graph).items()],
        "conditions": list(map(str, graph.conditions)),
        "state": [tensor_json(name, tensor) for name, tensor in graph.state.items()],
    }
    return {key: listed for key, listed in parts.items() if listed}
