"""Records the rest of this process, for ``opstream record``."""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.utils._python_dispatch import _get_current_dispatch_mode

from ir.text import format_bytes
from router.importers.torch.recording.recorder import Recorder, say


@contextlib.contextmanager
def recording_process(path: str, values: str, max_size: int) -> Iterator[None]:
    """Records each thread from its first call of a module."""
    recorder, thread, process = Recorder(path, values, max_size), threading.local(), os.getpid()
    watched = threading.Event()

    def watch(*_: object) -> None:
        # Modes end in the reverse of their order, so ours cannot start inside another.
        if not (torch.compiler.is_compiling() or vars(thread) or _get_current_dispatch_mode()):
            thread.watch = _Watch(recorder)
            watched.set()

    @functools.wraps(compile_ := torch.compile)
    def compile_eagerly(*args: Any, **kwargs: Any) -> Any:
        recorder.force_eager()  # Or a module inside compiled code would never start the recording.
        return compile_(*args, **kwargs)

    # In this order, the recorder's own hook sees that first call too.
    with register_module_forward_pre_hook(watch), recorder, mock.patch.object(torch, "compile", compile_eagerly):
        yield
        vars(thread).clear()
    if os.getpid() != process:
        return
    if not watched.is_set():
        say(f"{path} is empty: this process never called a torch.nn.Module. To record other code, use record_torch")
    elif sys.stderr and sys.stderr.isatty():
        say(f"recorded {path} ({format_bytes(os.path.getsize(path))})")


class _Watch:
    """Lasts as long as its thread. A mode that outlived its thread's Python state could abort the process at exit."""

    def __init__(self, recorder: Recorder) -> None:
        self._thread, self._stack = threading.get_ident(), contextlib.ExitStack()
        self._stack.enter_context(recorder.watching())

    def __del__(self) -> None:
        if threading.get_ident() == self._thread:
            self._stack.close()
