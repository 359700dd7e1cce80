"""Python runs this as it starts the program of `opstream record`, which it then runs as it would any other.

Nothing else is imported until the program has imported PyTorch, since it may first set variables that NumPy and PyTorch
read as they load. opstream's modules never stay in `sys.modules`: the program may have its own with the same names.
"""

import atexit
import contextlib
import importlib.machinery
import importlib.util
import json
import os
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

_PACKAGES = ("ir", "router", "runners")
_FOLDER = os.path.dirname(os.path.abspath(__file__))


class _AfterTorch:
    """A finder that starts the recorder when `import torch` has ended."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings, self._process = settings, os.getpid()
        self._path = [settings.pop("root"), *sys.path]  # Python has yet to put the program's own folder first.
        self._is_searching = False
        self._recording = contextlib.ExitStack()
        atexit.register(self._finish)  # The first to be registered, and so the last to run.

    def find_spec(self, name: str, *_: Any) -> importlib.machinery.ModuleSpec | None:
        if name != "torch" or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_start(module: ModuleType) -> None:
                load(module)
                self._start()

            spec.loader.exec_module = load_and_start
        return spec  # type: ignore[no-any-return]

    def _start(self) -> None:
        if self in sys.meta_path and os.getpid() == self._process:
            sys.meta_path.remove(self)
            try:
                with _own_imports(self._path):
                    process = importlib.import_module("router.importers.torch.recording.process")
                    self._recording.enter_context(process.recording_process(**self._settings))
            except Exception as error:
                print(f"opstream: nothing will be recorded: {error}", file=sys.stderr)

    def _finish(self) -> None:
        if self in sys.meta_path and os.getpid() == self._process:
            print("opstream: nothing was recorded, since this process never imported PyTorch", file=sys.stderr)
        self._recording.close()


@contextlib.contextmanager
def _own_imports(path: list[str]) -> Iterator[None]:
    theirs, their_path = _take_packages(), sys.path
    sys.path = path
    try:
        yield
    finally:
        _take_packages()
        sys.modules.update(theirs)
        sys.path = their_path


def _take_packages() -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in _PACKAGES}


def _leave_no_trace(python_path: str | None) -> None:
    """The program and its children get the path that they would have had, and the `sitecustomize` that this one hid."""
    del os.environ["PYTHONPATH"]
    if python_path is not None:
        os.environ["PYTHONPATH"] = python_path
    sys.path.remove(_FOLDER)
    if spec := importlib.machinery.PathFinder.find_spec("sitecustomize"):
        sys.modules["sitecustomize"] = module = importlib.util.module_from_spec(spec)
        if spec.loader:
            spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    _given = json.loads(os.environ.pop("OPSTREAM_RECORD"))
    try:
        _leave_no_trace(_given.pop("python_path"))
    finally:
        sys.meta_path.insert(0, _AfterTorch(_given))
