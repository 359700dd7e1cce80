"""Other ways to compute functions that would fix a named size, or limit it, while they are traced."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from router.importers.torch.ctc import traced_ctc_loss
from router.importers.torch.recurrent import LAYERS

_BY_PRODUCT = "use_mm_for_euclid_dist"


def _max_pool1d(
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    **_: Any,
) -> Tensor:
    def planar(across: int, along: Any) -> tuple[int, int]:
        return across, along[0] if isinstance(along, list | tuple) else along

    window = planar(1, kernel_size), planar(1, stride or kernel_size), planar(0, padding), planar(1, dilation)
    return functional.max_pool2d(input.unsqueeze(-2), *window, ceil_mode).squeeze(-2)


def _linspace(start: Any, end: Any, steps: Any, **options: Any) -> Tensor:
    dtype = options.get("dtype") or torch.get_default_dtype()
    if not dtype.is_floating_point or "out" in options:  # Integers would be rounded otherwise.
        return torch.linspace(start, end, steps, **options)
    counts = torch.arange(steps, dtype=torch.float64, device=options.get("device"))
    return (counts / torch.sym_max(steps - 1, 1) * (end - start) + start).to(dtype)  # type: ignore[no-any-return, no-untyped-call]


def _cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = "") -> Tensor:
    """By default PyTorch picks a product for over 25 points, which is less exact."""
    return torch.cdist(x1, x2, p, compute_mode if compute_mode == _BY_PRODUCT else f"donot_{_BY_PRODUCT}")


def _narrow(
    function: Callable[..., Tensor], input: Tensor, dim: int, start: Any, length: Any, **options: Any
) -> Tensor:
    """Guards ``start`` to count from the same end at all sizes. Or PyTorch takes the choice of the end for data."""
    if isinstance(start, torch.SymInt) and not free_unbacked_symbols(start):
        front = start + input.shape[dim] if start < 0 else start
        start = torch.sym_max(front, 0) if front >= 0 else start  # type: ignore[no-untyped-call]
    return function(input, dim, start, length, **options)


_NARROWS = (torch.narrow, Tensor.narrow, torch.narrow_copy, Tensor.narrow_copy, torch.ops.aten.narrow.default)
SUBSTITUTES: dict[Any, Callable[..., Tensor]] = {
    **{function: functools.partial(_narrow, function) for function in _NARROWS},
    functional.max_pool1d: _max_pool1d,
    torch.max_pool1d: _max_pool1d,
    torch.linspace: _linspace,
    torch.cdist: _cdist,
}


def _masked_select(input: Tensor, mask: Tensor, **options: Any) -> Tensor:
    """A trace would assert that it picks no more elements than ``input`` has, even if the mask is larger."""
    return torch.masked_select(*torch.broadcast_tensors(input, mask), **options)  # type: ignore[no-untyped-call]


def _unique_consecutive(input: Tensor, dim: int | None = None, **options: Any) -> Any:
    """With a negative ``dim``, a trace would give the result another rank."""
    return torch.unique_consecutive(input, dim=dim + input.ndim if dim and -input.ndim <= dim < 0 else dim, **options)


_OWN_OPS: dict[Any, Callable[..., Any]] = {
    torch.masked_select: _masked_select,
    Tensor.masked_select: _masked_select,
    torch.unique_consecutive: _unique_consecutive,
    Tensor.unique_consecutive: _unique_consecutive,
    functional.ctc_loss: traced_ctc_loss,
    torch.ctc_loss: traced_ctc_loss,
    **{getattr(torch, name): layers for name, layers in LAYERS.items()},
}


class OwnOps(TorchFunctionMode):
    """At any sizes, traces our own versions of the functions that PyTorch would unroll, or cannot trace rightly."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (func if torch.compiler.is_dynamo_compiling() else _OWN_OPS.get(func, func))(*args, **kwargs or {})
