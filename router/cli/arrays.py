"""Arrays on the command line: inputs from .npy files, and outputs to an .npz file.

These formats have no bf16. It is written as f32, which loses nothing, and is read from such a file or from the
untyped two-byte cells that `numpy.save` makes of it.
"""

import zipfile
from collections.abc import Mapping, Sequence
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
    paths: dict[str, Path] = {}
    for assignment in assignments:
        name, path = _split(assignment, graph.inputs)
        if name in paths:
            raise BadInputError(f"input {name!r} is given twice")
        paths[name] = path
    missing = {name: tensor for name, tensor in graph.inputs.items() if name not in {*paths, *graph.defaults}}
    if missing and all_needed:
        raise BadInputError(f"no array for {_listed(missing)}; give each with --input NAME=FILE.npy")
    return {name: _read_input(name, path, graph.inputs[name]) for name, path in paths.items()}


def write_outputs(file: IO[bytes], arrays: Mapping[str, Array]) -> None:
    """Write an .npz archive. `numpy.savez` would take an output called "file" for its own argument."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                is_bf16 = ir.DType.of(array.dtype) is ir.DType.BF16
                np.save(member, array.astype(np.float32) if is_bf16 else array, allow_pickle=False)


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


def _read_input(name: str, path: Path, expected: ir.TensorIr) -> Array:
    try:
        array = _map_npy(path)
    except OSError as error:
        raise BadInputError(f"input {name!r}: can't read {path}: {error.strerror}") from error
    except (ValueError, OverflowError, SyntaxError, TokenError) as error:
        raise BadInputError(f"input {name!r}: {path} is not a usable .npy file: {error}") from error
    return _as_bf16(array) if expected.dtype is ir.DType.BF16 else array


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
