"""Reads arrays from .npy, .npz and .safetensors files. The first bytes tell the format, as a pipe has no suffix."""

import contextlib
import functools
import lzma
import os
import shutil
import stat
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from tokenize import TokenError
from typing import IO, TypeAlias

import attrs
import click
import numpy as np
from numpy.lib import format as npy

import ir
from ir.codec.sniff import is_safetensors
from ir.dtype import Array
from ir.tensor import Shape
from router.cli.failures import BadInputError

UNNAMED = ""
"""The name of the one array in an .npy file."""

_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError)
_SAFETENSORS_DTYPES = {*(dtype.upper() for dtype in ir.DType), "U16", "U32", "U64"}


@attrs.frozen
class StoredArray:
    """An array in a file.

    Attributes:
        read: Returns some rows, or for None the whole array. Each call maps the file again, so that its pages are
            released when the rows are.
    """

    shape: Shape
    read: Callable[[slice | None], Array]


Contents: TypeAlias = dict[str, Callable[[], StoredArray]]
"""For each array in a file, by name, a function that opens it."""


def list_arrays(path: Path) -> Contents:
    """The arrays in the file at `path`. A pipe is read to its end, so call this only once for each."""
    with _reading(path), path.open("rb") as file:
        start = file.read(16)
        if start.startswith(npy.MAGIC_PREFIX):
            lister = _list_npy
        elif start.startswith(b"PK"):
            lister = _list_npz
        elif is_safetensors(start):
            lister = _list_safetensors
        else:
            raise ValueError("it was not written by numpy.save, numpy.savez or safetensors" if start else "it is empty")
        is_regular = stat.S_ISREG(os.fstat(file.fileno()).st_mode)
        return lister(path, path if is_regular else _temporary_copy(file, start))


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BadInputError(f"can't read {path}: {error.strerror or error}") from error
    except _ZIP_ERRORS as error:
        raise BadInputError(f"can't read {path}: the archive is cut off, damaged or encrypted ({error})") from error
    except ValueError as error:
        raise BadInputError(f"can't read {path}: {error}") from error


def _temporary_copy(source: IO[bytes], start: bytes = b"") -> Path:
    """A file that can be mapped, with `start` and the rest of `source`. It lasts until the command ends."""
    folder = click.get_current_context().with_resource(tempfile.TemporaryDirectory(prefix="opstream-"))
    with (copy := Path(folder, "input")).open("wb") as file:
        file.write(start)
        shutil.copyfileobj(source, file)
    return copy


# Below, `path` is what the user called the file, and `location` is where its bytes are.


def _list_npy(path: Path, location: Path) -> Contents:
    return {UNNAMED: functools.partial(_open_npy, path, location)}


def _open_npy(path: Path, location: Path) -> StoredArray:
    def read(rows: slice | None) -> Array:
        with _reading(path):
            array = _map_npy(location)
        if array.dtype == np.dtype("V2"):  # How numpy.save stores bf16.
            array = array.view(ir.DType.BF16.numpy)
        return array if rows is None else array[rows]

    return StoredArray(read(None).shape, read)


def _map_npy(location: Path) -> Array:
    """Mapping never unpickles, and allocates nothing for a header that claims more than the file holds."""
    try:
        with np.errstate(over="ignore"):
            return np.asarray(npy.open_memmap(location, "r"))
    except (ValueError, TypeError, OverflowError, SyntaxError, TokenError) as error:
        if "Python objects" in str(error):
            raise ValueError("it holds pickled Python objects, which are never loaded") from error
        raise ValueError(f"it is cut off or damaged ({error})") from error


def _list_npz(path: Path, location: Path) -> Contents:
    def unpack(member: str) -> StoredArray:
        with _reading(path), zipfile.ZipFile(location) as archive, archive.open(member) as source:
            return _open_npy(path, _temporary_copy(source))

    with zipfile.ZipFile(location) as archive:
        members = [member for member in archive.namelist() if member.endswith(".npy")]
    if not members:
        raise ValueError("it is a zip archive with no .npy arrays; a PyTorch checkpoint, a pickle, is never opened")
    return {member.removesuffix(".npy"): functools.partial(unpack, member) for member in members}


def _list_safetensors(path: Path, location: Path) -> Contents:
    from safetensors import SafetensorError, safe_open

    def open_array(name: str, dtype: str, shape: Shape) -> StoredArray:
        if dtype not in _SAFETENSORS_DTYPES:
            raise BadInputError(f"can't read {path}: {name!r} has the dtype {dtype}; save it as F32")
        if dtype == "BF16":
            _ = ir.DType.BF16.numpy  # The library asks NumPy for this dtype by name.

        def read(rows: slice | None) -> Array:
            with _reading(path), safe_open(location, "numpy") as file:
                if rows is None or 0 in shape:  # The library cannot slice an empty array, or past the end of any.
                    return np.asarray(file.get_tensor(name)[... if rows is None else rows])
                return np.asarray(file.get_slice(name)[slice(*rows.indices(shape[0]))])

        return StoredArray(shape, read)

    try:
        with safe_open(location, "numpy") as file:
            slices = {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118
            return {
                name: functools.partial(open_array, name, part.get_dtype(), tuple(part.get_shape()))
                for name, part in slices.items()
            }
    except SafetensorError as error:
        raise ValueError(f"it is cut off or damaged ({error})") from error
