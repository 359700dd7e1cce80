"""Where in the user's model a traced op is."""

import os
import re
from typing import Any

import torch

from ir import Origin

_FRAME = re.compile(r'File "(.+?)", line (\d+)')
_LIBRARIES = tuple(os.path.dirname(file) + os.sep for file in (torch.__file__, __file__))
_PLUMBING = {"_modules", "_parameters", "_buffers"}


def origin_of(node: Any) -> Origin:
    """The innermost module, and the innermost line outside PyTorch, or else inside it."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    theirs = [frame for frame in frames if not frame[0].startswith(_LIBRARIES)]
    file, line = (theirs or frames or [("", 0)])[-1]
    paths = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values()]
    return Origin(os.path.basename(file), int(line), "/".join(path_within(paths[-1])) if paths else "")


def path_within(path: str) -> list[str]:
    """The steps after the first of ``module.fc.bias`` or ``L['self']._modules['fc']._parameters['bias']``."""
    steps = re.findall(r"[^.\[\]'\"]+", re.sub(r"^[LG]\[", "[", path))
    return [step for step in steps[1:] if step not in _PLUMBING]
