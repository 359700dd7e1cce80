"""Imports PyTorch modules. PyTorch itself is loaded on first use."""

from typing import Any

from ir import Graph
from ir.extras import require

__all__ = ["from_torch"]


def from_torch(module: Any, /, *args: Any, **kwargs: Any) -> Graph:
    """The graph of ``module(*args, **kwargs)``, for inputs of these shapes and dtypes, with a copy of the weights.

    Tensors and arrays among the arguments become inputs, named after the parameters of ``forward``; other arguments are
    fixed in the graph. Each weight is a constant with the name, shape and layout that it has in the module.

    Raises:
        UnsupportedOpError: Lists every op that cannot be imported, and where it is.
        CaptureError: ``torch.export`` cannot trace the module.
    """
    require("torch")
    from router.importers.torch.module import import_module

    return import_module(module, args, kwargs)
