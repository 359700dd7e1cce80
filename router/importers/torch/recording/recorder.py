"""Watches PyTorch: its ops by a dispatch mode, and its modules, gradients and optimisers by hooks."""

import contextlib
import functools
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar
from unittest import mock

import torch
from torch.nn import Module
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.nn.parameter import is_lazy
from torch.optim.optimizer import register_optimizer_step_post_hook

from ir import Origin
from ir.text import printable
from router.importers.torch.recording.mode import Mode, run
from router.importers.torch.recording.models import Models, State, has_state
from router.importers.torch.recording.position import Position
from router.importers.torch.recording.stream import Stream
from router.importers.torch.recording.transcript import Call, Transcript
from runners.interrupts import interrupts_deferred
from runners.recording_file import RecordingError, RecordingFile

T = TypeVar("T")

# These reach a tensor's values without an ATen op. A TorchFunctionMode would see them too, but PyTorch leaves its
# fast paths under one, and the program would get other bits.
_READERS = ("tolist", "__repr__", "numpy", "__dlpack__")
_SHARERS = ("numpy", "__dlpack__")
_WRITERS = ("apply_", "map_", "map2_")

_one_at_a_time = threading.Lock()


class _Thread(threading.local):
    is_watched = False
    is_busy = False  # In the recorder's own calls of PyTorch.


class Recorder:
    """Records inside its ``with`` block, in each thread that is ``watching``. No fault of its own stops the program."""

    def __init__(self, path: str, values: str, max_size: int) -> None:
        self._path, self._values, self._max_size = path, values, max_size
        self._thread, self._lock = _Thread(), threading.RLock()
        self._models, self._position = Models(), Position()
        self._hooks: dict[object, Any] = {}  # By ids, since swap_tensors refuses a tensor with a weak reference.
        self._is_eager = False

    def __enter__(self) -> "Recorder":
        if not _one_at_a_time.acquire(blocking=False):
            raise RecordingError("PyTorch is being recorded already")
        with contextlib.ExitStack() as undo:
            undo.callback(_one_at_a_time.release)
            self._stream = Stream(RecordingFile(self._path, 1 if self._values == "read" else 2, self._max_size))
            self._transcript = Transcript(self._stream, self._values)
            self._step(self._stream.file.flush)
            undo.callback(self._step, self._finish)
            undo.callback(lambda: [hook.remove() for hook in self._hooks.values()])
            undo.enter_context(register_module_forward_pre_hook(self._hook(self._enter)))
            undo.enter_context(register_module_forward_hook(self._hook(self._leave), always_call=True))
            undo.enter_context(register_optimizer_step_post_hook(self._hook(self._optimized)))
            for name in (*_READERS, *_WRITERS):
                undo.enter_context(mock.patch.object(torch.Tensor, name, self._method(name)))
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._undo.close()

    def watching(self) -> Mode:
        """The mode inside which this thread is recorded, with the threads on which autograd works for it."""
        self.force_eager()
        self._position.origin()  # So that no earlier node of autograd is put down to the first op.
        self._thread.is_watched = True
        return Mode(self._dispatch)

    def force_eager(self) -> None:
        """A mode cannot see into compiled code. This loads PyTorch's compiler, which reads its settings then."""
        if not self._is_eager:
            self._is_eager = True
            self._undo.enter_context(torch.compiler.set_stance("force_eager"))

    def _step(self, work: Callable[..., T], *arguments: Any) -> T | None:
        with interrupts_deferred():
            return self._attempt(work, *arguments)

    def _attempt(self, work: Callable[..., T], *arguments: Any) -> T | None:
        """Does some recording. If that fails, it ends the file and says so, and the program goes on."""
        file, thread = self._stream.file, self._thread
        if thread.is_busy or not file.is_open:
            return None
        with self._lock:
            thread.is_busy = True
            try:
                if file.is_open:
                    with file.writing():
                        return work(*arguments)
            except RecordingError as error:
                say(str(error))
            except Exception as error:
                say(f"the recording {file.path} has stopped, and holds what came before this error: {error!r}")
            finally:
                thread.is_busy = False
        return None

    def _dispatch(self, op: Any, args: Any, kwargs: Any) -> Any:
        if op.namespace != "aten":  # It may be a long Python function, which Ctrl-C must be able to stop.
            return self._call(self._step, op, args, kwargs)
        with interrupts_deferred():  # Or an op could change memory without the transcript's knowing.
            return self._call(self._attempt, op, args, kwargs)

    def _call(self, step: Callable[..., Any], op: Any, args: Any, kwargs: Any) -> Any:
        call = step(self._before, op, args, kwargs)
        try:
            returned = run(op, args, kwargs)
        except BaseException:
            if call:
                step(self._transcript.forget, call.written)
            raise
        if call:
            step(self._transcript.after, call, returned)
        return returned

    def _before(self, op: Any, args: Any, kwargs: Any) -> Call:
        origin = self._position.origin()
        self._keep_ended(origin)
        return self._transcript.before(op, args, kwargs, origin)

    def _hook(self, work: Callable[..., None]) -> Callable[..., None]:
        def hook(*arguments: Any) -> None:
            is_traced = torch.compiler.is_compiling() or torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
            if not is_traced and self._thread.is_watched:
                self._step(work, *arguments)

        return hook

    def _method(self, name: str) -> Callable[..., Any]:
        method = getattr(torch.Tensor, name)

        @functools.wraps(method)
        def watched(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
            thread = self._thread
            if torch.compiler.is_compiling() or thread.is_busy or not thread.is_watched:
                return method(tensor, *args, **kwargs)
            self._step(self._transcript.forget if name in _WRITERS else self._read, tensor)
            thread.is_busy = True  # It may run ops of its own, and call the others.
            try:
                result = method(tensor, *args, **kwargs)
            finally:
                thread.is_busy = False
            if name in _SHARERS:
                self._step(self._transcript.share, tensor)
            return result

        return watched

    def _read(self, tensor: torch.Tensor) -> None:
        self._transcript.read(tensor, self._position.origin())

    def _enter(self, module: Module, _args: Any) -> None:
        models, is_outermost = self._models, not self._position.depth
        if models.path(module) is None and (has_state(module) or (is_outermost and next(module.children(), None))):
            self._watch(models.add(module), is_new=True)
        if is_outermost and (state := models.state(module)):
            self._watch(state)
            self._position.call_model(module)
        self._position.enter(module, models.path(module))
        if module._forward_hooks and (key := (threading.get_ident(), id(module))) not in self._hooks:
            self._hooks[key] = module.register_forward_hook(self._hook(self._leave_after_hooks), always_call=True)

    def _leave_after_hooks(self, module: Module, args: Any, output: Any) -> None:
        """A module's own hooks belong to its scope, but they run after the global ones."""
        if hook := self._hooks.pop((threading.get_ident(), id(module)), None):
            hook.remove()
            self._leave(module, args, output)

    def _leave(self, module: Module, _args: Any, output: Any) -> None:
        if self._position.is_in(module) and (threading.get_ident(), id(module)) not in self._hooks:
            label = f"output of {self._position.scope or _name(module)}"
            self._transcript.keep(output, label, self._position.origin())
            self._position.leave(module)
            if not self._position.depth:
                self._stream.file.flush()
                self._models.state(module)  # It may have assigned a buffer.

    def _watch(self, state: State, *, is_new: bool = False) -> None:
        self._transcript.name(state, is_new=is_new)
        self._hooks = {key: hook for key, hook in self._hooks.items() if hook.hooks_dict_ref() is not None}
        for name, tensor in state.items() if self._values != "read" else ():
            if tensor.requires_grad and tensor.is_leaf and id(tensor) not in self._hooks and not is_lazy(tensor):
                hook = functools.partial(self._step, self._keep_gradient, name)
                self._hooks[id(tensor)] = tensor.register_post_accumulate_grad_hook(hook)  # type: ignore[no-untyped-call]

    def _keep_gradient(self, name: str, parameter: torch.Tensor) -> None:
        self._transcript.keep(parameter.grad, f"gradient of {name}", self._position.origin())

    def _optimized(self, *_: Any) -> None:
        self._position.optimized()
        self._stream.file.flush()

    def _keep_ended(self, origin: Origin) -> None:
        while self._models.ended:
            self._transcript.keep_last(self._models.ended.popleft(), origin)

    def _finish(self) -> None:
        self._models.end()
        self._keep_ended(self._position.origin())
        self._stream.file.finish()


def say(message: str) -> None:
    """Not a warning, which a program may turn into an error, nor a log record, which it may hide."""
    with contextlib.suppress(OSError, ValueError):
        print(f"opstream: {printable(message)}", file=sys.stderr)


def _name(module: Module) -> str:
    return "the model" if has_state(module) else type(module).__name__
