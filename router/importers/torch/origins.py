"""The origin of a traced op: its file, line and module in the user's model."""

import itertools
import os
import re
import traceback
from collections.abc import Mapping
from typing import Any

import torch

from ir import Origin

_FRAME = re.compile(r'File "(.+?)", line (\d+)')
_TRACER = ("<eval_with_key>", os.path.dirname(__file__) + os.sep)
_LIBRARIES = (*_TRACER, os.path.dirname(torch.__file__) + os.sep)
_EXPORT, _LAYERS = (os.path.dirname(str(package.__file__)) + os.sep for package in (torch.export, torch.nn))
_CONTAINERS = {"_modules", "_parameters", "_buffers"}


def origin_of(node: Any) -> Origin:
    """The innermost module, and the innermost line outside PyTorch, or else inside it."""
    file, line, path = _location(node)
    return Origin(file, line, "/".join(path[1:]))


def users_line(error: BaseException) -> str:
    """The innermost line outside PyTorch that the error came through, as " (at file:line)", or ""."""
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if os.path.isfile(frame.filename) and not frame.filename.startswith(_LIBRARIES)]
    return f" (at {os.path.basename(theirs[-1].filename)}:{theirs[-1].lineno})" if theirs else ""


def running_line(frame: Any = None) -> Origin:
    """The line of ``frame``, or else the traced model's innermost line outside PyTorch, or else in ``torch.nn``."""
    if isinstance(frame, traceback.FrameSummary):
        return Origin(os.path.basename(frame.filename), frame.lineno or 0)
    stack = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(None)]
    inside = list(itertools.takewhile(lambda frame: not frame[0].startswith(_EXPORT), stack))
    theirs = [frame for frame in inside if os.path.isfile(frame[0]) and not frame[0].startswith(_LIBRARIES)]
    layers = [
        frame for frame in inside if frame[0].startswith(_LAYERS) and frame[0] != torch.nn.modules.module.__file__
    ]
    file, line = (theirs or layers or [("", 0)])[0]
    return Origin(os.path.basename(file), line)


def pin_origin(node: Any, *outer: str) -> None:
    """Stores the node's origin, so that the ops made by tracing it again keep it, inside the modules ``outer``."""
    file, line, path = _location(node)
    node.meta["custom"] = {**node.meta.get("custom", {}), __name__: (file, line, [*outer, *path])}


class Paths:
    """The module paths of one subgraph of a compiled model, relative to the whole model.

    A subgraph names modules by the variables of one function, which after a graph break may be a submodule's. Its
    weights tell which module each variable stands for. Equal paths have the same ``key``.
    """

    def __init__(self, weights: Mapping[Any, torch.Tensor]) -> None:
        root = _compiled_module()
        known = {id(tensor): name for name, tensor in (*root.named_buffers(), *root.named_parameters())}
        self._modules: dict[str, list[str]] = {}
        for placeholder, tensor in weights.items():
            variable, *inner = _source(placeholder)
            whole = known.get(id(tensor), "").split(".")
            if inner and whole[-len(inner) :] == inner:
                self._modules.setdefault(variable, whole[: -len(inner)])
        self.key = repr(self._modules)

    def name_of(self, placeholder: Any) -> str:
        path = _source(placeholder)
        return ".".join(self._absolute(path)) or path[0]

    def origin_of(self, node: Any) -> Origin:
        file, line, path = _location(node)
        return Origin(file, line, "/".join(self._absolute(path or ["self"])))

    def _absolute(self, path: list[str]) -> list[str]:
        return [*self._modules.get(path[0], ()), *path[1:]]


def _compiled_module() -> torch.nn.Module:
    """The compiled module that is being called. For a compiled function it is an empty one."""
    for frame, _ in traceback.walk_stack(None):
        if frame.f_code is torch.nn.Module._wrapped_call_impl.__code__:
            module = frame.f_locals["self"]
            if hasattr(module, "_orig_mod") or module._compiled_call_impl:
                return getattr(module, "_orig_mod", module)  # type: ignore[no-any-return]
    return torch.nn.Module()


def _location(node: Any) -> tuple[str, int, list[str]]:
    if pinned := node.meta.get("custom", {}).get(__name__):
        return pinned  # type: ignore[no-any-return]
    frames = [frame for frame in _FRAME.findall(node.meta.get("stack_trace") or "") if not frame[0].startswith(_TRACER)]
    theirs = [frame for frame in frames if not frame[0].startswith(_LIBRARIES)]
    file, line = (theirs or frames or [("", 0)])[-1]
    paths = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values()]
    return os.path.basename(file), int(line), _components(paths[-1]) if paths else []


def _source(placeholder: Any) -> list[str]:
    path = getattr(getattr(placeholder, "_dynamo_source", None), "name", placeholder.name)
    return _components(path() if callable(path) else path)


def _components(path: str) -> list[str]:
    """The components of ``module.fc.bias`` or ``L['self']._modules['fc']._parameters['bias']``."""
    steps = re.findall(r"[^.\[\]'\"]+", re.sub(r"^[LG]\[", "[", path))
    return [step for step in steps if step not in _CONTAINERS]
