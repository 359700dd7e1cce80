"""What users call: clients, tensors, ops and capture."""

import importlib
import typing

from router import ops
from router.capturing import capture
from router.client import Client
from router.constants import with_constants
from router.errors import CaptureError
from router.exporting import to_onnx
from router.gradients import grad, gradient_rule, value_and_grad
from router.importers.onnx import from_onnx
from router.importers.torch import from_torch, record_torch
from router.jitting import jit
from router.mapping import map
from router.methods import add_methods as _add_methods
from router.origins import scope
from router.state import stateful
from router.tensor import Tensor

__all__ = [
    "CaptureError",
    "Client",
    "Tensor",
    "Tuning",
    "capture",
    "check",
    "compare",
    "compare_streams",
    "diff",
    "extract",
    "first_non_finite",
    "from_onnx",
    "from_torch",
    "grad",
    "gradient_rule",
    "jit",
    "map",
    "ops",
    "profile",
    "record_torch",
    "scope",
    "stateful",
    "to_onnx",
    "tune",
    "value_and_grad",
    "values",
    "view",
    "with_constants",
]

_add_methods()

_TOOLS = {
    "Tuning": "tuning",
    "check": "checking",
    "compare": "comparing",
    "compare_streams": "streams",
    "diff": "diff",
    "extract": "subgraph",
    "first_non_finite": "non_finite",
    "profile": "profile",
    "tune": "tuning",
    "values": "values",
    "view": "view",
}
"""The module of each. They are loaded on first use, to keep ``import router`` quick."""

if typing.TYPE_CHECKING:
    from router.tools.checking import check
    from router.tools.comparing import compare
    from router.tools.diff import diff
    from router.tools.non_finite import first_non_finite
    from router.tools.profile import profile
    from router.tools.streams import compare_streams
    from router.tools.subgraph import extract
    from router.tools.tuning import Tuning, tune
    from router.tools.values import values
    from router.tools.view import view
else:

    def __getattr__(name):
        if name not in _TOOLS:
            raise AttributeError(f"module 'router' has no attribute {name!r}")
        return getattr(importlib.import_module(f"router.tools.{_TOOLS[name]}"), name)

    def __dir__():
        return [*globals(), *_TOOLS]
