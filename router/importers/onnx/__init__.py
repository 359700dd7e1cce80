"""Reads an ONNX model as a graph. The other modules here import ``onnx``, so they are loaded on first use."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from ir import Graph
from ir.extras import require

if TYPE_CHECKING:
    from onnx import ModelProto

__all__ = ["from_onnx"]


def from_onnx(
    model: "str | os.PathLike[str] | ModelProto", shapes: Mapping[str, int | str | Sequence[int | str]] | None = None
) -> Graph:
    """The graph of an ONNX file or ``onnx.ModelProto``, of opset 7 or later.

    Args:
        shapes: Binds sizes that the model leaves open: a shape for an input's name, or a size for the name of a
            symbolic size, as in ``{"input_ids": (8, 128)}`` or ``{"batch_size": 8}``. A size may be a string or an
            ``ir.Dim``. Those that are not bound become named sizes, from 1 up.

    Raises:
        FormatError: The file is not an ONNX model, or is damaged.
        InvalidOpError: The sizes do not fit the model.
        UnsupportedOpError: Some nodes cannot be imported. It lists them all.
    """
    require("onnx")
    from router.importers.onnx.lowering import lower
    from router.importers.onnx.reading import open_model

    return lower(open_model(model), {} if shapes is None else shapes)
