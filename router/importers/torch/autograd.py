"""Adds to a trace what ``torch.export`` leaves out: the points where autograd does not follow the ops.

Those are blocks without gradients, the ``forward`` of a custom ``autograd.Function``, ``detach()`` and ``.data``. A
tensor made there is *cut* from the autograd graph. The op that marks the cut is traced only when a tracked op reads
the tensor, so a long block costs one op for each of its results, and writes through its views are traced unchanged.
"""

import itertools
import re
import traceback
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.fx.node import map_aggregate
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import CheckpointFunction
from torch.utils.weak import WeakIdKeyDictionary

from router.errors import CaptureError

_DETACHED = ""  # Any other cut is the name of a function with its own backward.
_ALIASED = "an alias that was detached and then written to"

_DATA: Any = Tensor.data
_EMBEDDINGS = (torch.nn.functional.embedding, torch.nn.functional.embedding_bag)
_WRITING_OPERATOR = re.compile("__(setitem|i(add|sub|mul|div|truediv|floordiv|mod|pow))__")
_KEEPING_VALUES = re.compile("(requires_grad|squeeze|unsqueeze|t|transpose|swapaxes|swapdims|as_strided|resize)_")


@torch.library.custom_op("opstream::custom_backward", mutates_args=())
def _custom_backward(x: Tensor, name: str) -> Tensor:
    return x.clone()


_custom_backward.register_fake(lambda x, name: x.new_empty_strided(x.shape, x.stride()))


class Cuts(TorchFunctionMode):
    """Tracks the cuts in the code that is traced inside it, which must start with gradients enabled.

    Writes to the ``buffers`` are traced as they are: they make a graph with state, which has no gradients.
    """

    def __init__(self, buffers: Iterable[Tensor]) -> None:
        super().__init__()
        self._buffers = {id(buffer): buffer for buffer in buffers}
        self._cuts: Any = WeakIdKeyDictionary()
        self._owners: Any = WeakIdKeyDictionary()  # Of views. PyTorch's own base may lie inside an op, and be untraced.

    def marked(self, value: Any) -> Any:
        """What a tracked op reads in place of ``value``."""
        if not isinstance(value, Tensor) or value not in self._cuts:
            return value
        return _custom_backward(value, self._cuts[value]) if self._cuts[value] else value.detach()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.compiler.is_dynamo_compiling():  # As inside torch.cond, which is refused later.
            return func(*args, **kwargs or {})
        result, given = self._run(func, args, kwargs or {}), _tensors((args, kwargs))
        for view, source in itertools.product(_tensors(result), given):
            if _is_view(view, source) and not any(view is one for one in given):
                self._owners[view] = self._owner(source)
        return result

    def _owner(self, tensor: Tensor) -> Tensor:
        return self._owners.get(tensor, tensor)  # type: ignore[no-any-return]

    def _run(self, func: Any, args: Any, kwargs: Any) -> Any:
        cut = _current_cut()
        name = getattr(func, "__name__", "").partition(".")[0]
        if func == _DATA.__set__:
            raise CaptureError("forward assigns to a tensor's .data, which cannot be traced; use .data.copy_(...)")
        if func == _DATA.__get__ or name == "detach":
            return self._cut(torch.ops.aten.alias(*args, *kwargs.values()), cut or _DETACHED)
        if func in _EMBEDDINGS and kwargs.get("max_norm") is not None:  # It writes to its weight, outside autograd.
            indices, weight = args
            with torch.no_grad():
                self._run(torch.embedding_renorm_, (weight, indices, kwargs["max_norm"], kwargs["norm_type"]), {})
            return self._run(func, args, kwargs | {"max_norm": None})
        if name == "detach_":
            return self._cut(args[0], cut or _DETACHED)
        if _KEEPING_VALUES.fullmatch(name):
            return func(*args, **kwargs)
        if targets := _tensors(written_arguments(name, args, kwargs)):
            return self._write(targets, cut, func, args, kwargs)
        if cut is None:
            return self._track(func, args, kwargs)
        result, given = func(*args, **kwargs), set(map(id, _tensors((args, kwargs))))
        self._cut([one for one in _tensors(result) if id(one) not in given], cut)
        return result

    def _cut(self, result: Any, cut: str) -> Any:
        self._cuts.update((one, cut) for one in _tensors(result) if one.is_floating_point() or one.is_complex())
        return result

    def _track(self, func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        originals = {id(one): one for one in _tensors((args, kwargs)) if one in self._cuts}
        marks = {key: self.marked(one) for key, one in originals.items()}
        result = _call(func, args, kwargs, marks | _detached_parameters(args, kwargs))
        for key, mark in marks.items():
            if any(one is mark or _is_view(one, mark) for one in _tensors(result)):
                # A view must be of the tensor itself, for writes to reach it.
                return self._cut(func(*args, **kwargs), self._cuts[originals[key]])
        return result

    def _write(self, targets: list[Tensor], cut: str | None, func: Any, args: Any, kwargs: Any) -> Any:
        sources = [one for one in _tensors((args, kwargs)) if not any(one is target for target in targets)]
        untracked = []
        for target in targets:
            owner = self._owner(target)
            if id(owner) in self._buffers:
                continue
            if cut:
                self._cut([target, owner], cut)
            elif cut is None and self._cuts.get(owner) == _DETACHED:
                self._resume(owner)
            elif owner not in self._cuts and owner.is_floating_point() and (cut is not None or target in self._cuts):
                untracked.append((owner, owner.clone()))
                if cut is None and any(one.is_floating_point() and one not in self._cuts for one in sources):
                    self._cut(target, _ALIASED)  # It would need a gradient apart from that of its memory's owner.
        marks = {id(one): self.marked(one) for one in sources} if cut is None else {}
        result = _call(func, args, kwargs, marks | _detached_parameters(args, kwargs))
        for owner, old in untracked:  # Autograd takes the new values for the old ones.
            owner.copy_(owner.detach() - torch.where(old.isfinite(), old.detach() - old, 0))
        return result

    def _resume(self, owner: Tensor) -> None:
        """Marks the cut in the tensor's memory, so that gradients can flow to what is written there next."""
        owner.copy_(owner.detach())
        for one in [one for one in self._cuts if self._owner(one) is owner]:
            del self._cuts[one]


def _current_cut() -> str | None:
    """The cut of a tensor that is made now, or None if autograd tracks it."""
    code = vars(torch.autograd.Function)["apply"].__func__.__code__
    running = [frame.f_locals["cls"] for frame, _ in traceback.walk_stack(None) if frame.f_code is code]
    if custom := [function for function in running if function is not CheckpointFunction]:
        return str(custom[-1].__name__)
    return None if running or torch.is_grad_enabled() else _DETACHED  # A checkpoint's backward is that of its ops.


def written_arguments(name: str, args: Any, kwargs: Any) -> list[Any]:
    """The arguments that a call of the function or method of this name writes to."""
    ends_in_underscore = name.endswith("_") and not name.endswith("__")
    in_place = ends_in_underscore or _WRITING_OPERATOR.fullmatch(name) or kwargs.get("inplace")
    return [*args, *kwargs.values()][:1] if in_place else [kwargs.get("out")]


def _detached_parameters(*arguments: Any) -> dict[int, Tensor]:
    """Replacements for parameters from outside the module, on which autograd would refuse some in-place writes."""
    parameters = [one for one in _tensors(arguments) if isinstance(one, torch.nn.Parameter) and one.requires_grad]
    return {id(one): one.detach() for one in parameters}


def _call(func: Callable[..., Any], args: Any, kwargs: Any, replacements: dict[int, Tensor]) -> Any:
    def replaced(value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(replaced, value))
        return replacements.get(id(value), value)

    return func(*replaced(args), **{key: replaced(value) for key, value in kwargs.items()})


def _tensors(value: Any) -> list[Tensor]:
    leaves: list[Any] = []
    map_aggregate(value, leaves.append)
    return [leaf for leaf in leaves if isinstance(leaf, Tensor)]


def _is_view(tensor: Tensor, source: Tensor) -> bool:
    return tensor._base is not None and (tensor._base is source or tensor._base is source._base)
