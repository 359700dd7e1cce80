"""The backend of ``torch.compile``, which hands it each subgraph of a model between graph breaks."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from ir import OpstreamError
from router.importers.torch.backend_state import CLIENT_OPTIONS, BackendState
from router.importers.torch.compiling import fallback
from router.importers.torch.compiling.function import Context
from router.importers.torch.compiling.subgraph import Subgraph

_SWITCHES = ("strict", "frozen")


def backend(module: GraphModule, examples: Sequence[Any], options: Mapping[str, Any] | None = None, **rest: Any) -> Any:
    if rest:
        raise OpstreamError(f"the opstream backend of torch.compile takes options, and no {' or '.join(rest)}")
    options = dict(options or {})
    if unknown := [name for name in options if name not in (known := CLIENT_OPTIONS + _SWITCHES)]:
        raise OpstreamError(f"the opstream backend has no option {unknown[0]!r}; it takes {', '.join(known)}")
    switches = {name: options.pop(name, False) for name in _SWITCHES}
    for name, value in switches.items():
        if not isinstance(value, bool):
            raise OpstreamError(f"the opstream backend's option {name!r} is True or False, not {value!r}")
    gpus = [one.device for one in examples if isinstance(one, torch.Tensor) and one.is_cuda]
    state = BackendState.of(options, f"torch:{gpus[0]}" if gpus else "numpy")
    placeholders = module.graph.find_nodes(op="placeholder")
    return Subgraph(
        module, examples, Context(state, fallback.Fallback(switches["strict"]), switches["frozen"], placeholders)
    )


def _reset() -> None:
    fallback.warned.clear()
    BackendState.forget()


backend.reset = _reset  # type: ignore[attr-defined]  # For torch.compiler.reset().
