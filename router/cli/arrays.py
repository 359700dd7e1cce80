"""Arrays on the command line: inputs from .npy files, and outputs to an .npz file.

These formats have no bf16. It is written as f32, which loses nothing, and is read from such a file or from the
untyped two-byte cells that `numpy.save` makes of it.
"""

import contextlib
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from tokenize import TokenError
from typing import IO

import numpy as np
from numpy.lib import format as npy

import ir
from ir.dtype import Array
from router.cli.failures import BadInputError


def read_inputs(graph: ir.Graph, assignments: Sequence[str], *, all_needed: bool = True) -> dict[str, Array]:
    """Read an array for each of the graph's inputs, from the `NAME=FILE` values of `--input`."""
    paths = input_paths(graph, assignments, all_needed=all_needed)
    return {name: read_input(name, path, graph.inputs[name]) for name, path in paths.items()}


def input_paths(graph: ir.Graph, assignments: Sequence[str], *, all_needed: bool = True) -> dict[str, Path]:
    paths: dict[str, Path] = {}
    for assignment in assignments:
        name, path = _split(assignment, graph.inputs)
        if name in paths:
            raise BadInputError(f"input {name!r} is given twice")
        paths[name] = path
    missing = {name: tensor for name, tensor in graph.inputs.items() if name not in {*paths, *graph.defaults}}
    if missing and all_needed:
        raise BadInputError(f"no array for {_listed(missing)}; give each with --input NAME=FILE.npy")
    return paths


def read_input(name: str, path: Path, expected: ir.TensorIr, rows: slice | None = None) -> Array:
    array = map_input(name, path) if rows is None else map_input(name, path)[rows]
    return _as_bf16(array) if expected.dtype is ir.DType.BF16 else array


def map_input(name: str, path: Path) -> Array:
    try:
        return _map_npy(path)
    except OSError as error:
        raise BadInputError(f"input {name!r}: can't read {path}: {error.strerror}") from error
    except (ValueError, OverflowError, SyntaxError, TokenError) as error:
        raise BadInputError(f"input {name!r}: {path} is not a usable .npy file: {error}") from error


def write_outputs(file: IO[bytes], arrays: Mapping[str, Array]) -> None:
    """Write an .npz archive. `numpy.savez` would take an output called "file" for its own argument."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with _member(archive, name, ir.TensorIr(0, array.shape, ir.DType.of(array.dtype))) as member:
                member.write(_stored(array))


@contextlib.contextmanager
def row_writer(
    file: IO[bytes], outputs: Mapping[str, ir.TensorIr], folder: Path | None
) -> Iterator[Callable[[str, Array], object]]:
    """Give `write(name, rows)`, which adds to an output of an .npz archive.

    An archive takes one member at a time, so all outputs but the first wait in temporary files in `folder`.
    """
    with zipfile.ZipFile(file, "w") as archive, contextlib.ExitStack() as stack:
        first, *others = outputs
        spools = {name: stack.enter_context(tempfile.TemporaryFile(dir=folder)) for name in others}
        with _member(archive, first, outputs[first]) as member:
            yield lambda name, rows: spools.get(name, member).write(_stored(rows))
        for name, spool in spools.items():
            with spool, _member(archive, name, outputs[name]) as member:
                spool.seek(0)
                shutil.copyfileobj(spool, member)


@contextlib.contextmanager
def _member(archive: zipfile.ZipFile, name: str, tensor: ir.TensorIr) -> Iterator[IO[bytes]]:
    """An .npy file in the archive, with its header written."""
    dtype = ir.DType.F32 if tensor.dtype is ir.DType.BF16 else tensor.dtype
    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
        npy.write_array_header_1_0(member, {"descr": dtype.numpy.str, "fortran_order": False, "shape": tensor.shape})
        yield member


def _stored(array: Array) -> memoryview:
    is_bf16 = ir.DType.of(array.dtype) is ir.DType.BF16
    return np.ascontiguousarray(array, np.float32 if is_bf16 else None).reshape(-1).view(np.uint8).data


def _split(assignment: str, inputs: Mapping[str, ir.TensorIr]) -> tuple[str, Path]:
    # A name or a path may itself hold "=", so the graph's names decide where to cut.
    for name in sorted(inputs, key=len, reverse=True):
        if assignment.startswith(f"{name}="):
            return name, Path(assignment.removeprefix(f"{name}=")).expanduser()
    name, equals, _ = assignment.partition("=")
    if len(inputs) == 1 and (not equals or Path(assignment).exists()):
        return next(iter(inputs)), Path(assignment)
    problem = f"there is no input {name!r}" if equals else f"--input {assignment!r} is not NAME=FILE.npy"
    raise BadInputError(f"{problem}; the graph takes {_listed(inputs) or 'no inputs'}")


def _listed(inputs: Mapping[str, ir.TensorIr]) -> str:
    return ", ".join(f"{name!r} ({tensor})" for name, tensor in inputs.items())


def _map_npy(path: Path) -> Array:
    """Mapping never unpickles, and allocates nothing for a header that claims more than the file holds."""
    with path.open("rb") as file:
        magic = file.read(len(npy.MAGIC_PREFIX))
    if magic.startswith(b"PK"):
        raise ValueError("it is an archive, such as .npz; save each array with numpy.save")
    if magic != npy.MAGIC_PREFIX:
        raise ValueError("it was not written by numpy.save" if magic else "it is empty")
    try:
        return np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))
    except ValueError as error:
        if "Python objects" in str(error):
            raise ValueError("it holds pickled Python objects, which are never loaded") from error
        raise ValueError(f"it is cut off or damaged ({error})") from error


def _as_bf16(array: Array) -> Array:
    """Return `array` as bf16 if that changes no value, and otherwise as it is, for the replay to refuse."""
    if array.dtype == np.dtype("V2"):
        return array.view(ir.DType.BF16.numpy)
    if array.dtype == np.float32:
        narrowed = array.astype(ir.DType.BF16.numpy)
        if np.array_equal(narrowed.astype(np.float32), array, equal_nan=True):
            return narrowed
    return array
