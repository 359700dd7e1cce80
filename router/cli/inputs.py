"""`--input`: which array goes to which of a graph's inputs, and in what dtype."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import attrs
import numpy as np

import ir
from ir.dim import dims_in
from ir.dtype import Array
from ir.tensor import Shape
from router.cli.array_reader import UNNAMED, Contents, StoredArray, list_arrays
from router.cli.failures import BadInputError, warn
from router.cli.paths import is_same_file, user_path
from router.listing import abridged
from router.tools.measuring import measured

_MAX_LISTED = 12


@attrs.define
class Input:
    """An input of a graph, and the array that was given for it."""

    name: str
    tensor: ir.TensorIr
    path: Path
    stored: StoredArray
    _has_warned: bool = False

    def read(self, rows: slice | None = None) -> Array:
        """The array, or some rows of it, in the input's dtype."""
        if rows is None and self.stored.shape != self.tensor.shape and not dims_in(self.tensor.shape):
            raise self._error(f"has the shape {list(self.stored.shape)}; only a graph's named sizes can change")
        array, dtype = self.stored.read(rows), self.tensor.dtype
        if array.dtype.name == dtype.numpy.name:
            return array
        if array.dtype.name == "bfloat16":
            array = array.astype(np.float32)
        if array.dtype.kind not in "biuf":
            raise self._error(f"has the dtype {array.dtype}, which is not one of real numbers")
        with np.errstate(all="ignore"):
            return self._as_floats(array) if dtype.is_float else self._as_integers(array)

    def _as_floats(self, array: Array) -> Array:
        dtype = self.tensor.dtype
        converted = array.astype(dtype.numpy)
        if (overflows := np.isinf(converted) & np.isfinite(array)).any():
            raise self._error(f"holds {array[overflows][0]}, which overflows {dtype}")
        if not self._has_warned and not np.array_equal(converted.astype(array.dtype), array, equal_nan=True):
            self._has_warned = True
            warn(f"input {self.name!r}: the {_dtype_name(array)} values in {self.path} are rounded to {dtype}")
        return converted

    def _as_integers(self, array: Array) -> Array:
        dtype = self.tensor.dtype
        if array.dtype.kind == "f" and (fractions := array % 1 != 0).any():
            raise self._error(f"holds {array[fractions][0]}, which is not a whole number")
        low, high = (np.iinfo(dtype.numpy).min, np.iinfo(dtype.numpy).max) if dtype.is_integer else (0, 1)
        for extreme in (array.min(initial=0), array.max(initial=0)):
            if not low <= int(extreme) <= high:
                raise self._error(f"holds {extreme}, which overflows {dtype}")
        return array.astype(dtype.numpy)

    def _error(self, problem: str) -> BadInputError:
        return BadInputError(f"the input {self.name!r} must be {self.tensor}, but {self.path} {problem}")


class Inputs:
    """The arrays that the values of `--input` give to the graph that was read from `stream`.

    Attributes:
        by_name: The inputs that have an array.
        sources: The files that are read, the stream among them.
        missing: The inputs that have neither an array nor a default.
    """

    def __init__(self, graph: ir.Graph, stream: Path, assignments: Sequence[str], *, all_needed: bool = True) -> None:
        self._graph, self._wanted, self._stream = graph, graph.inputs, stream
        self._files: dict[Path, Contents] = {}
        self.by_name: dict[str, Input] = {}
        for assignment in assignments:
            for found in self._assigned(assignment):
                if self.by_name.setdefault(found.name, found) is not found:
                    raise BadInputError(f"input {found.name!r} is given twice")
        self.sources = [stream, *self._files]
        supplied = {*self.by_name, *graph.defaults}
        missing = {name: tensor for name, tensor in graph.inputs.items() if name not in supplied}
        self.missing = list(missing)
        if missing and all_needed:
            raise BadInputError(f"no array for {_typed(missing)}; give each with --input NAME=FILE.npy")

    def read(self) -> dict[str, Array]:
        return {name: found.read() for name, found in self.by_name.items()}

    @property
    def stored(self) -> dict[str, StoredArray]:
        return {name: found.stored for name, found in self.by_name.items()}

    def concrete_graph(self, seed: int = 0) -> ir.Graph:
        """The graph for one run on these arrays."""
        graph = self.sizing(self._graph, seed)
        warn_of_state(self._graph, self._stream)
        return graph

    def sizing(self, graph: ir.Graph, seed: int = 0) -> ir.Graph:
        """`graph`, with the numbers that these arrays give its sizes. They are read only if a size depends on data."""
        return measured(graph, self.read() if graph.data_dims else self.stored, seed)

    def random_note(self) -> list[str]:
        return [f"These inputs are random, since no --input gave them: {_quoted(self.missing)}"] if self.missing else []

    def _assigned(self, assignment: str) -> Iterator[Input]:
        name, place = _split(assignment, self._wanted)
        path, key = _file_and_key(place)
        if not self._wanted or (place == assignment and "=" in assignment and not os.path.exists(path)):
            raise BadInputError(f"there is no input {assignment.partition('=')[0]!r}; {self._takes()}")
        contents = self._contents(path)
        needed = self._wanted.keys() - self._graph.defaults.keys()
        if name is None and len(needed) == 1 and (key or self._wanted.keys().isdisjoint(contents)):
            (name,) = needed
        keys = _keys(name, key, self._wanted, path, contents)
        if name is None:
            if not keys:
                problem = "is not NAME=FILE" if key or UNNAMED in contents else f"has only {_quoted(contents)}"
                raise BadInputError(f"--input {assignment!r} {problem}; {self._takes()}")
            if unused := [name for name in contents if name not in keys]:
                warn(f"the graph has no input for {_quoted(unused)} in {path}")
        for name, key in keys.items():
            if key not in contents:
                raise BadInputError(f"{path} has no array {key!r}, only {_quoted(contents)}")
            yield Input(name, self._wanted[name], path, contents[key]())

    def _contents(self, path: Path) -> Contents:
        """Opens each file once, however often it is named: a pipe has nothing for a second reader."""
        if is_same_file(path, self._stream) and not path.is_file():
            raise BadInputError(f"can't read {path}: the stream came from there")
        path = next((known for known in self._files if is_same_file(path, known)), path)
        if path not in self._files:
            self._files[path] = list_arrays(path)
        return self._files[path]

    def _takes(self) -> str:
        return f"the graph takes {_typed(self._wanted) or 'no inputs'}"


def warn_of_state(graph: ir.Graph, stream: Path) -> None:
    if graph.state:
        warn(f"{stream} has state, so this is its first call, from the start values")


def shapes_in_files(names: Sequence[str], assignments: Sequence[str]) -> dict[str, Shape]:
    """The shapes of the arrays that `--input` gives to inputs of these names. Pipes are left unread."""
    shapes: dict[str, Shape] = {}
    for assignment in assignments:
        name, place = _split(assignment, names)
        path, key = _file_and_key(place)
        if os.path.isfile(path):
            contents = list_arrays(path)
            keys = _keys(name, key, names, path, contents)
            shapes |= {name: contents[key]().shape for name, key in keys.items() if key in contents}
    return shapes


def _split(assignment: str, names: Collection[str]) -> tuple[str | None, str]:
    """The input's name, or None if the file's own names decide, and the rest."""
    # A name or a path may itself contain "=", so the graph's names decide where to split.
    for name in sorted(names, key=len, reverse=True):
        if assignment.startswith(f"{name}="):
            return name, assignment.removeprefix(f"{name}=")
    return next(iter(names)) if len(names) == 1 else None, assignment


def _keys(name: str | None, key: str | None, names: Iterable[str], path: Path, contents: Contents) -> dict[str, str]:
    """For each input that a file supplies, the key of its array."""
    if name is not None:
        return {name: _key_for(name, path, contents) if key is None else key}
    return {name: name for name in names if name in contents} if key is None else {}


def _file_and_key(place: str) -> tuple[Path, str | None]:
    """Splits FILE:KEY after the longest prefix that is a file. Both may contain colons."""
    text = place
    while text:
        if os.path.exists(path := user_path(text)) and not os.path.isdir(path):
            return path, None if text == place else place[len(text) + 1 :]
        text = text.rpartition(":")[0]
    return user_path(place), None


def _key_for(name: str, path: Path, contents: Contents) -> str:
    if name in contents:
        return name
    if len(contents) != 1:
        raise BadInputError(
            f"{path} has no array {name!r}, but {_quoted(contents) or 'none at all'}; choose one with "
            f"--input {name}={path}:KEY"
        )
    return next(iter(contents))


def _dtype_name(array: Array) -> str:
    """As in f64 and u32."""
    return f"{array.dtype.kind}{8 * array.dtype.itemsize}"


def _typed(inputs: Mapping[str, ir.TensorIr]) -> str:
    return ", ".join(f"{name!r} ({tensor})" for name, tensor in inputs.items())


def _quoted(names: Iterable[str]) -> str:
    return abridged((repr(name) if name != UNNAMED else "one without a name" for name in names), _MAX_LISTED)
