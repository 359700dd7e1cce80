"""Opens a model, and reads its tensors, from the file itself or from those beside it."""

import math
import os
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import onnx
from google.protobuf.message import DecodeError

from ir import FormatError, InvalidOpError, OpstreamError
from ir.codec.sniff import why_not_a_stream
from ir.dim import dims_in
from ir.dtype import Array
from ir.onnx.model import noted_sizes
from ir.tensor import as_shape
from ir.text import printable
from router.importers.onnx.table import dtype_of


@attrs.frozen
class Model:
    """A ``ModelProto``, and the file that it came from."""

    proto: Any
    path: Path | None

    @property
    def inputs(self) -> list[Any]:
        """The ``ValueInfoProto`` of each input. Older files list their initializers among those too."""
        weights = {tensor.name for tensor in self.proto.graph.initializer}
        return [info for info in self.proto.graph.input if info.name not in weights]

    def damaged(self, why: str) -> FormatError:
        return FormatError(printable(f"{self.path or 'the model'} is damaged: {why}"))

    def noted_sizes(self) -> dict[str, int]:
        try:
            dims_in(*(sizes := noted_sizes(self.proto)).values())
        except (ValueError, TypeError, ArithmeticError, RecursionError, OpstreamError) as error:
            raise self.damaged(f"its metadata on named sizes cannot be read: {error}") from None
        return sizes

    def array(self, tensor: Any) -> Array:
        """The value of a ``TensorProto``."""
        dtype = dtype_of(tensor.data_type).numpy
        try:
            shape = as_shape(list(tensor.dims))
            if tensor.data_location != onnx.TensorProto.EXTERNAL:
                return onnx.numpy_helper.to_array(tensor)
            data = self._external(tensor, math.prod(shape) * dtype.itemsize)
            return np.frombuffer(data, f"<u{dtype.itemsize}").astype(f"u{dtype.itemsize}").view(dtype).reshape(shape)
        except (ValueError, TypeError) as error:
            raise self.damaged(f"the tensor {tensor.name!r} cannot be read: {error}") from None

    def _external(self, tensor: Any, nbytes: int) -> bytes:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location, offset = entries.get("location", ""), int(entries.get("offset", 0))
        subject = f"the tensor {tensor.name!r} has its data in {location!r}"
        if self.path is None:
            raise FormatError(f"{subject}; give the model's path, so that the file can be found")
        # A download cache makes the model and its data links into one other folder.
        folders = (self.path.parent.resolve(), self.path.resolve().parent)
        path = Path(os.path.realpath(self.path.parent / location))
        if Path(location).anchor or ".." in Path(location).parts or not any(map(path.is_relative_to, folders)):
            raise FormatError(f"{subject}, which leads out of the model's folder")
        if int(entries.get("length", nbytes)) != nbytes:
            raise ValueError(f"its length is given as {entries['length']} bytes, but its shape needs {nbytes}")
        try:
            if not path.is_file():
                raise FormatError(f"{subject}, but there is no such file beside the model")
            if not 0 <= offset <= path.stat().st_size - nbytes:
                raise FormatError(f"{subject}, which is too short for {nbytes} bytes at offset {offset}")
            with path.open("rb") as file:
                file.seek(offset)
                return file.read(nbytes)
        except OSError as error:
            raise FormatError(f"{subject}, which cannot be read: {error.strerror}") from None


def open_model(source: object) -> Model:
    if isinstance(source, onnx.ModelProto):
        if not source.HasField("graph"):
            raise FormatError("the model has no graph")
        return Model(source, None)
    if not isinstance(source, str | os.PathLike):
        raise InvalidOpError(f"from_onnx takes a path or an onnx.ModelProto, not a {type(source).__name__}")
    path = Path(source)
    try:
        data = path.read_bytes()
    except OSError as error:
        raise FormatError(f"can't read {path}: {error.strerror}") from None
    try:
        proto = onnx.ModelProto.FromString(data)
    except DecodeError:
        proto = onnx.ModelProto()
    if not proto.HasField("graph") or not proto.opset_import:
        raise FormatError(f"{path} is not a whole ONNX model: {_what_it_is(data[:64])}")
    return Model(proto, path)


def _what_it_is(start: bytes) -> str:
    if start.startswith(b"\x08"):  # The field with which ONNX files begin.
        return "it is cut off or damaged"
    found = why_not_a_stream(start) or "it is an opstream stream already"
    return "it does not begin as one" if "magic" in found else found
