"""Finding a device, and holding PyTorch's global settings while kernels run on it."""

import contextlib
import contextvars
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from runners.errors import BadRunnerError
from runners.forks import after_fork
from runners.torch.streams import own_stream

DEVICE: contextvars.ContextVar[torch.device] = contextvars.ContextVar("device")
"""Where kernels with no input put their result."""


def find_device(name: str | torch.device) -> torch.device:
    """The device, if this machine has it."""
    kind, colon, index = str(name).partition(":")
    counts = {"cpu": lambda: 1, "cuda": torch.cuda.device_count, "mps": torch.mps.device_count}
    if kind not in counts or (colon and not index.isdecimal()):
        raise BadRunnerError(f"{name!r} is not a device of the PyTorch runner; use cpu, cuda, cuda:N or mps")
    if int(index or 0) >= (count := counts[kind]()):
        found = f"only {count}" if count else "no"
        raise BadRunnerError(f"the device {name} is not there: PyTorch {torch.__version__} finds {found} {kind} device")
    if kind == "cuda":
        return torch.device(kind, int(index) if colon else torch.cuda.current_device())
    return torch.device(kind)


def _settings(kind: str, tf32: bool) -> list[tuple[Any, str, tuple[Any, ...]]]:
    """Each setting that affects accuracy: its owner, its name, and the acceptable values, the preferred one first."""
    backends: Any = torch.backends
    precision = ("tf32",) if tf32 else ("ieee", "none")
    if kind != "cuda":
        return [(op, "fp32_precision", precision) for op in (backends.mkldnn.matmul, backends.mkldnn.conv)]
    matmul = backends.cuda.matmul
    return [
        # CUDA's ops inherit from cudnn. It goes first, since nothing restores cudnn.conv's default once it is set.
        (backends.cudnn, "fp32_precision", precision[:1]),
        *((op, "fp32_precision", precision) for op in (matmul, backends.cudnn.conv)),
        *((matmul, f"allow_{half}_reduced_precision_reduction", (False,)) for half in ("fp16", "bf16")),
        (matmul, "allow_fp16_accumulation", (False,)),
    ]


def _own_value(owner: Any, name: str) -> Any:
    """The value to restore. Reading ``fp32_precision`` gives an inherited value too, which writing back would pin."""
    backends: Any = torch.backends
    value = getattr(owner, name)
    if name != "fp32_precision":
        return value
    if value == backends.fp32_precision != "none":
        with backends.flags(fp32_precision="none"):
            value = owner.fp32_precision
    is_on_cpu = owner in (backends.mkldnn.matmul, backends.mkldnn.conv)
    return "none" if is_on_cpu and value == backends.mkldnn.fp32_precision != backends.fp32_precision else value


class Precision:
    """Holds the process-wide settings. Threads that want the same ones share them, and the last restores them."""

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._condition = threading.Condition()
        self._holders = 0
        self._tf32 = False
        self._before: list[tuple[Any, str, Any]] = []
        self._was_held = False
        after_fork(self, Precision._forked)

    def _forked(self) -> None:
        """The child has none of the threads that held the settings, nor OpenMP's, which PyTorch would wait for."""
        self._condition, self._holders = threading.Condition(), 0
        while self._before:
            setattr(*self._before.pop())
        if self._was_held:
            torch.set_num_threads(1)

    @contextlib.contextmanager
    def held(self, tf32: bool) -> Iterator[None]:
        with self._condition:
            self._condition.wait_for(lambda: not self._holders or self._tf32 == tf32)
            for owner, name, values in _settings(self._kind, tf32):
                if getattr(owner, name) not in values:
                    self._before.append((owner, name, _own_value(owner, name)))
                    setattr(owner, name, values[0])
            self._holders, self._tf32, self._was_held = self._holders + 1, tf32, True
        try:
            yield
        finally:
            with self._condition:
                self._holders = max(self._holders - 1, 0)  # A fork may have reset it.
                while self._before and not self._holders:
                    setattr(*self._before.pop())
                self._condition.notify_all()


_CUDA, _HOST = Precision("cuda"), Precision("cpu")


@contextlib.contextmanager
def running_on(device: torch.device, tf32: bool) -> Iterator[None]:
    """Isolates kernels from the caller's autograd, autocast, precision and stream."""
    token = DEVICE.set(device)
    try:
        with contextlib.ExitStack() as stack, torch.inference_mode(), np.errstate(all="ignore"), own_stream(device):
            stack.enter_context(_CUDA.held(tf32) if device.type == "cuda" else _HOST.held(False))
            if device.type != "meta" and torch.is_autocast_enabled(device.type):
                stack.enter_context(torch.autocast(device.type, enabled=False))
            yield
    finally:
        DEVICE.reset(token)
