"""Writes a replay's outputs as the .npy, .npz or .safetensors file that a path's suffix asks for."""

import contextlib
import itertools
import json
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Generator, Iterator, Mapping
from pathlib import Path
from typing import IO, TypeAlias

import numpy as np
from numpy.lib import format as npy

import ir
from ir.codec.records import little_endian
from ir.dtype import Array
from ir.files import is_replaceable
from router.cli.failures import BadInputError

Tensors: TypeAlias = Mapping[str, ir.TensorIr]
Sections: TypeAlias = Generator[tuple[str, IO[bytes]], None, None]
"""A generator that writes a file's headers, and yields each array's name and the file to write its bytes to."""


class ArrayWriter:
    """Writes arrays of the types in `tensors`. The constructor checks that the format of `path` can hold them."""

    def __init__(self, path: Path, tensors: Tensors) -> None:
        self._path, self._tensors = path, tensors
        self._layout = _LAYOUTS.get(path.suffix.lower(), _npz)
        if self._layout is _npy and len(tensors) != 1:
            raise BadInputError(
                f"can't write {path}: an .npy file holds one array, but there are {len(tensors):,} outputs; "
                "name an .npz or a .safetensors file"
            )
        if self._layout is _safetensors and "__metadata__" in tensors:
            raise BadInputError(f"can't write {path}: safetensors reserves the name '__metadata__'; name an .npz file")

    def write(self, file: IO[bytes], arrays: Mapping[str, Array]) -> None:
        with contextlib.closing(self._layout(file, self._tensors)) as sections:
            for name, section in sections:
                section.write(self._bytes(arrays[name]))

    @contextlib.contextmanager
    def one_by_one(self, file: IO[bytes]) -> Iterator[Callable[[str, Array], None]]:
        """Yield `write(name, array)`. An array that comes before its turn in the file waits in one temporary file."""
        with contextlib.closing(self._layout(file, self._tensors)) as sections, self._spool() as spool:
            turn, waiting = next(sections, None), {}

            def write(name: str, array: Array) -> None:
                nonlocal turn
                if turn and name == turn[0]:
                    turn[1].write(self._bytes(array))
                    turn = next(sections, None)
                else:
                    waiting[name] = spool.tell(), spool.write(self._bytes(array))

            yield write
            for name, section in itertools.chain([turn] if turn else [], sections):
                spool.seek(waiting[name][0])
                section.write(spool.read(waiting[name][1]))

    @contextlib.contextmanager
    def in_parts(self, file: IO[bytes]) -> Iterator[Callable[[str, Array], object]]:
        """Yield `write(name, rows)`, which appends to an array. All but the first are spooled to temporary files."""
        with contextlib.closing(self._layout(file, self._tensors)) as sections, contextlib.ExitStack() as stack:
            first, section = next(sections)
            others = (name for name in self._tensors if name != first)
            spools = {name: stack.enter_context(self._spool()) for name in others}
            yield lambda name, rows: spools.get(name, section).write(self._bytes(rows))
            for name, section in sections:
                with spools[name] as spool:
                    spool.seek(0)
                    shutil.copyfileobj(spool, section)

    def _spool(self) -> IO[bytes]:
        """A file beside the output, where there must be room: the system's temporary folder is often in memory."""
        return tempfile.TemporaryFile(dir=self._path.resolve().parent if is_replaceable(self._path) else None)

    def _bytes(self, array: Array) -> memoryview:
        dtype = ir.DType.of(array.dtype)
        stored = dtype if self._layout is _safetensors else _for_numpy(dtype)
        return little_endian(np.asarray(array, stored.numpy))


def _for_numpy(dtype: ir.DType) -> ir.DType:
    """NumPy's formats have no bf16. As f32 it loses nothing."""
    return ir.DType.F32 if dtype is ir.DType.BF16 else dtype


def _npy(file: IO[bytes], tensors: Tensors) -> Sections:
    ((name, tensor),) = tensors.items()
    descr = _for_numpy(tensor.dtype).numpy.newbyteorder("<").str
    npy.write_array_header_1_0(file, {"descr": descr, "fortran_order": False, "shape": tensor.shape})
    yield name, file


def _npz(file: IO[bytes], tensors: Tensors) -> Sections:
    with zipfile.ZipFile(file, "w") as archive:
        for name, tensor in tensors.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                yield from _npy(member, {name: tensor})


def _safetensors(file: IO[bytes], tensors: Tensors) -> Sections:
    """The library writes only arrays that are whole in memory. The widest dtypes go first, so that all are aligned."""
    header, end = {}, 0
    for name, tensor in sorted(tensors.items(), key=lambda item: -item[1].dtype.itemsize):
        start, end = end, end + tensor.nbytes
        header[name] = {"dtype": tensor.dtype.upper(), "shape": tensor.shape, "data_offsets": (start, end)}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    file.write(len(text).to_bytes(8, "little") + text)
    for name in header:
        yield name, file


_LAYOUTS = {".npz": _npz, ".npy": _npy, ".safetensors": _safetensors}
SUFFIXES = tuple(_LAYOUTS)
