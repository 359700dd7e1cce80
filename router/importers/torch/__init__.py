"""Imports PyTorch modules, and records PyTorch programs. PyTorch itself is loaded on first use."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any, Literal, TypeAlias, get_args

from ir import Graph, InvalidOpError
from ir.extras import require
from ir.files import as_path
from ir.memory import NO_LIMIT, parse_size

__all__ = ["from_torch", "record_torch"]

Values: TypeAlias = Literal["read", "modules", "all"]


def from_torch(module: Any, /, *args: Any, **kwargs: Any) -> Graph:
    """The graph of ``module(*args, **kwargs)``, for inputs of these shapes and dtypes, with a copy of the weights.

    Tensors, arrays and ``ir.Spec``s among the arguments become inputs, named after the parameters of ``forward``; other
    arguments are fixed in the graph. Each weight is a constant with its name, shape and layout in the module.

    A spec's named sizes stay open, over as much of their ranges as the model allows. ``module`` may also be a
    ``torch.export.ExportedProgram``, whose dynamic sizes become named ones, from 2 up. It needs no arguments.

    Raises:
        UnsupportedOpError: Lists every op that cannot be imported, and where it is.
        CaptureError: ``torch.export`` cannot trace the module, or the module fixes a named size.
    """
    require("torch")
    from router.importers.torch.module import import_module

    return import_module(module, args, kwargs)


@contextlib.contextmanager
def record_torch(
    path: str | os.PathLike[str], values: Values = "modules", *, max_size: int | str | None = None
) -> Iterator[None]:
    """Writes what PyTorch computes in this thread, inside the block, to ``path``. The program's results do not change.

    Args:
        values: Which of PyTorch's results the file keeps. ``"read"``: those that the program takes out. ``"modules"``:
            also modules' outputs, parameters' gradients, and the last values of weights. ``"all"``: also every op's.
        max_size: In bytes, or a size such as ``"2G"``. There the recording stops with a message, and the block goes on.
    """
    if values not in get_args(Values):
        raise InvalidOpError(f"values must be 'read', 'modules' or 'all', not {values!r}")
    path, limit = as_path(path), NO_LIMIT if max_size is None else parse_size(max_size)
    require("torch")
    from router.importers.torch.recording.recorder import Recorder

    with Recorder(path, values, limit) as recorder, recorder.watching():
        yield
