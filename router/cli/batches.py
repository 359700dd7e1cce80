"""`replay --batch-size`: a graph run over inputs with any number of rows."""

import contextlib
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping

import attrs
import numpy as np

import ir
import router
from ir.dim import differ, dims_in
from ir.dtype import Array
from ir.state import first_step
from ir.tree import Tree
from router.cli.failures import BadInputError
from router.cli.inputs import Input
from router.cli.outputs import OutputSummary
from router.cli.progress import progress_bar
from router.concrete import concrete
from router.errors import CaptureError

_BLOCK_BYTES = 8 << 20


class Batches:
    """The input files, split into batches of `size` rows. The constructor checks that they and the graph allow that.

    If the graph's batch is a named size, the last batch is as short as it comes. Otherwise it is padded.

    Args:
        whole: Inputs that every batch gets whole, though their first axis is `size`.

    Attributes:
        first: The graph at the sizes of the first batch.
    """

    def __init__(self, graph: ir.Graph, inputs: Mapping[str, Input], size: int, whole: Collection[str]) -> None:
        self._graph, self.size = graph, size
        for name in whole:
            if name not in graph.inputs:
                raise BadInputError(f"--whole: there is no input {name!r}")
        free = {name: given for name, given in inputs.items() if name not in whole}
        named = _with_named_batch(graph, free, size)
        self._pads = not named
        self._split = named or {name: given for name, given in free.items() if self._is_split(given)}
        if not self._split:
            raise self._wrong_size({name: tensor for name, tensor in graph.inputs.items() if name not in whole})
        self.rows = self._common_rows({name: given.stored.shape[0] for name, given in self._split.items()})
        self._whole = {name: given.read() for name, given in inputs.items() if name not in self._split}
        if not graph.outputs:
            raise BadInputError("the graph has no outputs, so there is nothing to replay in batches")
        counts = (size,) if self._pads else (min(size, self.rows) or size, self.rows % size)
        graphs = {count: self._at(count) for count in counts if count}
        self.first = graphs[counts[0]]
        batch = _first_axes(given.tensor for given in named.values())
        for name, tensor in graph.outputs.items():
            rest = self.first.outputs[name].shape[1:]
            fits = all(one.outputs[name].shape == (count, *rest) for count, one in graphs.items())
            follows = batch & _first_axes([tensor]) and batch.isdisjoint(dims_in(tensor.shape[1:]))
            if not fits or (named and not follows):  # It may fit these sizes by chance.
                raise BadInputError(
                    f"output {name!r} ({tensor}) has not one row for each of the {size} input rows, so batches cannot "
                    "be joined; to get a result for each batch, use router.map"
                )

    @property
    def count(self) -> int:
        return -(-self.rows // self.size)

    @property
    def outputs(self) -> dict[str, ir.TensorIr]:
        """The types of the joined outputs."""
        outputs = self.first.outputs.items()
        return {name: attrs.evolve(tensor, shape=(self.rows, *tensor.shape[1:])) for name, tensor in outputs}

    def __iter__(self) -> Iterator[dict[str, Array]]:
        """The files are read a block of rows at a time."""
        batch_bytes = sum(self.first.inputs[name].nbytes for name in self._split)
        step = self.size * max(_BLOCK_BYTES // max(batch_bytes, 1), 1)
        for first in range(0, self.rows, step):
            rows = slice(first, first + step)
            block = {name: given.read(rows) for name, given in self._split.items()}
            for start in range(0, min(step, self.rows - first), self.size):
                yield self._whole | {
                    name: self._padded(part[start : start + self.size]) for name, part in block.items()
                }

    def replay(self, client: router.Client, write: Callable[[str, Array], object] | None) -> dict[str, OutputSummary]:
        """Run every batch, and give each output's rows to `write` as they come."""
        summaries = {name: OutputSummary(tensor) for name, tensor in self.outputs.items()}
        with (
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
        """Each batch's outputs by name, without the rows of padding."""
        parameters, result = (Tree.flat("dict", tuple(names)) for names in (self._graph.inputs, self._graph.outputs))
        flat = attrs.evolve(self._graph, parameters=parameters, result=result)
        batches = _in_turn(flat, self, client) if flat.state else router.map(flat, self, client)
        with contextlib.closing(batches) as results:
            for position, outputs in enumerate(results):
                yield {name: array[: self.rows - position * self.size] for name, array in outputs.items()}

    def _at(self, rows: int) -> ir.Graph:
        """The graph for a batch of that many rows."""
        graph = first_step(self._graph)
        if varying := [name for name, out in graph.outputs.items() if dims_in(out).keys() & graph.data_dims.keys()]:
            raise BadInputError(f"--batch-size can't join the output {varying[0]!r}, whose size depends on data")
        split = {name: ir.Spec((rows, *given.stored.shape[1:])) for name, given in self._split.items()}
        try:
            return concrete(graph, self._whole | split)
        except CaptureError as error:
            raise BadInputError(f"a batch of {rows:,} of the {self.rows:,} rows does not fit: {error}") from None

    def _padded(self, rows: Array) -> Array:
        """A short batch repeats its last row. Zeros might be invalid, as in a divisor or a mask."""
        return rows[np.minimum(np.arange(self.size), len(rows) - 1)] if self._pads and len(rows) < self.size else rows

    def _is_split(self, given: Input) -> bool:
        name, tensor, shape = given.name, given.tensor, given.stored.shape
        if _first_axes([tensor]):
            return False
        if not shape or len(shape) != len(tensor.shape) or differ(shape[1:], tensor.shape[1:]):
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
            if tensor.shape and type(tensor.shape[0]) is int and tensor.shape[0] != self.size:
                return BadInputError(
                    f"--batch-size is {self.size}, but the graph was captured with batches of {tensor.shape[0]}: input "
                    f"{name!r} is {tensor}. That size is fixed, so use --batch-size {tensor.shape[0]}, which takes "
                    f"any number of rows, or capture it again with {self.size} rows or with a named size"
                )
        return BadInputError("--batch-size needs an --input with a first axis to split into batches")

    def _common_rows(self, counts: Mapping[str, int]) -> int:
        if len(set(counts.values())) > 1:
            listed = ", ".join(f"{name!r} has {count:,}" for name, count in counts.items())
            advice = "".join(
                f"; if every batch is to get all of {name!r}, add --whole {name}"
                for name, count in counts.items()
                if count == self.size or (not self._pads and count < max(counts.values()))
            )
            raise BadInputError(f"the inputs must have the same number of rows, but {listed}{advice}")
        return next(iter(counts.values()))


def _with_named_batch(graph: ir.Graph, inputs: Mapping[str, Input], size: int) -> dict[str, Input]:
    """The inputs whose first axis is a named size that the outputs' first axes follow.

    If there are none, and no fixed axis is the batch either, it is all whose first axis is named.
    """
    followed = _first_axes(graph.outputs.values())
    named = {name: given for name, given in inputs.items() if given.stored.shape and _first_axes([given.tensor])}
    batched = {name: given for name, given in named.items() if followed & _first_axes([given.tensor])}
    return batched or ({} if any(given.tensor.shape[:1] == (size,) for given in inputs.values()) else named)


def _first_axes(tensors: Iterable[ir.TensorIr]) -> set[str]:
    """The named sizes in their first axes."""
    return set(dims_in([tensor.shape[:1] for tensor in tensors]))


def _in_turn(
    graph: ir.Graph, batches: Iterable[Mapping[str, Array]], client: router.Client
) -> Generator[dict[str, Array], None, None]:
    """Each batch starts from the state that the one before it left."""
    step = router.stateful(graph, client)
    for batch in batches:
        yield {name: tensor.numpy() for name, tensor in step(**batch).items()}
