"""`replay --batch-size`: a graph of fixed shapes, run over inputs with any number of rows."""

import contextlib
from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

import attrs
import numpy as np

import ir
import router
from ir.dtype import Array
from ir.tree import Tree
from router.arguments import checked_input
from router.cli.arrays import input_paths, map_input, read_input, row_writer
from router.cli.failures import BadInputError
from router.cli.outputs import Summary
from router.cli.progress import progress_bar

_BLOCK_BYTES = 8 << 20


class Batches:
    """The input files, cut into batches of `size` rows. Making it checks that they and the graph allow that.

    Args:
        whole: Inputs that every batch gets whole, though their first axis is `size`.
    """

    def __init__(self, graph: ir.Graph, assignments: Sequence[str], size: int, whole: Collection[str]) -> None:
        self._graph, self.size = graph, size
        paths = input_paths(graph, assignments)
        for name in whole:
            if name not in graph.inputs:
                raise BadInputError(f"--whole: there is no input {name!r}")
        shapes = {name: map_input(name, path).shape for name, path in paths.items()}
        self._cut = {name: path for name, path in paths.items() if name not in whole and self._is_cut(name, shapes)}
        if not self._cut:
            raise self._wrong_size({name: tensor for name, tensor in graph.inputs.items() if name not in whole})
        self.rows = self._common_rows({name: shapes[name][0] for name in self._cut})
        self._whole = {
            name: checked_input(name, graph.inputs[name], read_input(name, path, graph.inputs[name]))
            for name, path in paths.items()
            if name not in self._cut
        }
        if not graph.outputs:
            raise BadInputError("the graph has no outputs, so there is nothing to replay in batches")
        for name, tensor in graph.outputs.items():
            if tensor.shape[:1] != (size,):
                raise BadInputError(
                    f"output {name!r} ({tensor}) has not one row for each of a batch's {size} rows, so batches cannot "
                    "be joined; to get a result for each batch, use router.map"
                )

    @property
    def count(self) -> int:
        return -(-self.rows // self.size)

    def __iter__(self) -> Iterator[dict[str, Array]]:
        """The files are mapped anew for each block of rows, so that the pages behind it are let go."""
        batch_bytes = sum(self._graph.inputs[name].nbytes for name in self._cut)
        step = self.size * max(_BLOCK_BYTES // max(batch_bytes, 1), 1)
        for first in range(0, self.rows, step):
            rows = slice(first, first + step)
            block = {name: read_input(name, path, self._graph.inputs[name], rows) for name, path in self._cut.items()}
            for start in range(0, min(step, self.rows - first), self.size):
                yield self._whole | {
                    name: self._filled(part[start : start + self.size]) for name, part in block.items()
                }

    def replay(self, client: router.Client, archive: IO[bytes] | None, path: Path | None) -> dict[str, Summary]:
        """Run every batch, and write the outputs as they come to `archive`, which is to become the file at `path`."""
        # Temporary files go beside it, where there must be room: the system's folder for them is often in memory.
        folder = path.resolve().parent if path and (path.is_file() or not path.exists()) else None
        joined = {
            name: attrs.evolve(tensor, shape=(self.rows, *tensor.shape[1:]))
            for name, tensor in self._graph.outputs.items()
        }
        summaries = {name: Summary(tensor) for name, tensor in joined.items()}
        with (
            row_writer(archive, joined, folder) if archive else contextlib.nullcontext() as write,
            contextlib.closing(self._outputs(client)) as results,
            progress_bar("Replaying") as progress,
        ):
            for done, outputs in enumerate(results, 1):
                for name, array in outputs.items():
                    summaries[name].add(array)
                    if write:
                        write(name, array)
                progress(done, self.count)
        return summaries

    def _outputs(self, client: router.Client) -> Generator[dict[str, Array], None, None]:
        """Each batch's outputs by name, without the rows that only filled it."""
        parameters, result = (Tree.flat("dict", tuple(names)) for names in (self._graph.inputs, self._graph.outputs))
        flat = attrs.evolve(self._graph, parameters=parameters, result=result)
        with contextlib.closing(router.map(flat, self, client)) as results:
            for position, outputs in enumerate(results):
                yield {name: array[: self.rows - position * self.size] for name, array in outputs.items()}

    def _filled(self, rows: Array) -> Array:
        """A short batch repeats its last row. Zeros might be no valid input: a divisor, say, or an empty mask."""
        return rows if len(rows) == self.size else rows[np.minimum(np.arange(self.size), len(rows) - 1)]

    def _is_cut(self, name: str, shapes: Mapping[str, tuple[int, ...]]) -> bool:
        tensor, shape = self._graph.inputs[name], shapes[name]
        if not shape or len(shape) != len(tensor.shape) or shape[1:] != tensor.shape[1:]:
            if shape == tensor.shape:
                return False
            raise BadInputError(
                f"input {name!r} is {tensor}, but its file has the shape {list(shape)}; only the first axis may differ"
            )
        is_batch_axis = any(out.shape[:1] == tensor.shape[:1] for out in self._graph.outputs.values())
        if is_batch_axis and tensor.shape[0] not in (self.size, shape[0]):
            raise self._wrong_size({name: tensor})
        return tensor.shape[0] == self.size

    def _wrong_size(self, inputs: Mapping[str, ir.TensorIr]) -> BadInputError:
        for name, tensor in inputs.items():
            if tensor.shape and tensor.shape[0] != self.size:
                return BadInputError(
                    f"--batch-size is {self.size}, but the graph was captured with batches of {tensor.shape[0]}: input "
                    f"{name!r} is {tensor}. A graph's shapes are fixed, so use --batch-size {tensor.shape[0]}, which "
                    f"takes any number of rows, or capture it again with {self.size} rows"
                )
        return BadInputError("--batch-size needs an --input with a first axis to cut into batches")

    def _common_rows(self, counts: Mapping[str, int]) -> int:
        if len(set(counts.values())) > 1:
            listed = ", ".join(f"{name!r} has {count:,}" for name, count in counts.items())
            advice = "".join(
                f"; if every batch is to get all of {name!r}, add --whole {name}"
                for name, count in counts.items()
                if count == self.size
            )
            raise BadInputError(f"the inputs must have the same number of rows, but {listed}{advice}")
        return next(iter(counts.values()))
