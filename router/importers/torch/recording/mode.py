"""A dispatch mode under which ops compute what they do without one."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._C import DispatchKey
from torch.utils._python_dispatch import TorchDispatchMode

_AUTOCASTS = {"cpu": DispatchKey.AutocastCPU, "cuda": DispatchKey.AutocastCUDA}
_CALLED_AS = {torch.ops.aten._trilinear.default: torch.ops.aten.bilinear.default}
_FUSED = {torch.ops.aten._transformer_encoder_layer_fwd.default, torch.ops.aten._native_multi_head_attention.default}


class Mode(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Hands each call to ``dispatch``, which must ``run`` it."""

    supports_higher_order_operators = True

    def __init__(self, dispatch: Callable[[Any, Any, Any], Any]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._dispatch = dispatch

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not isinstance(func, torch._ops.OpOverload):  # Such as torch.cond, whose results are then stored as data.
            return func(*args, **kwargs or {})
        return self._dispatch(func, args, kwargs or {})


def run(op: Any, args: Any, kwargs: Any) -> Any:
    """Inside a mode, PyTorch turns off lazy conjugates and autocast, though the op's own inner calls may need them."""
    with _enabled(DispatchKey.Conjugate), _enabled(DispatchKey.Negative):
        if not (devices := _left_to_inner_calls(op)):
            return op(*args, **kwargs)
        with torch.overrides.enable_reentrant_dispatch():  # As it was where the program made the call.
            devices = list(filter(torch.is_autocast_enabled, devices))
        with contextlib.ExitStack() as stack:
            for device in devices:
                stack.enter_context(_enabled(_AUTOCASTS[device]))
            return op(*args, **kwargs)


def _enabled(key: DispatchKey) -> Any:
    return torch._C._SetExcludeDispatchKeyGuard(key, False)


@functools.cache
def _left_to_inner_calls(op: Any) -> list[str]:
    """The devices on which autocast passes over ``op``, and casts in the calls that it makes.

    That is so for a user's op, and for a composite such as ``einsum``, which inference mode does not take apart.
    """
    op = _CALLED_AS.get(op, op)
    if not torch._C._dispatch_has_kernel(op.name()):
        return []
    is_composite = op in _FUSED or op.has_kernel_for_dispatch_key(DispatchKey.CompositeImplicitAutograd)
    if op.namespace == "aten" and not is_composite:
        return []
    return [device for device, key in _AUTOCASTS.items() if not op.has_kernel_for_dispatch_key(key)]
