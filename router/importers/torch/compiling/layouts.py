"""Values on their way between PyTorch and the runner."""

from typing import Any

import attrs
import torch

from router.importers.torch.symbols import hint
from router.tensor import Tensor
from runners.torch.arrays import OUR_DTYPES


@attrs.frozen
class Layout:
    """How PyTorch would have stored a result. The code after a graph break may depend on that.

    Attributes:
        order: Its axes from the longest stride to the shortest, or None if they are in that order.
    """

    order: tuple[int, ...] | None
    dtype: torch.dtype
    device: torch.device

    @staticmethod
    def of(traced: torch.Tensor) -> "Layout":
        keys = [(-hint(stride), hint(size) == 1) for size, stride in zip(traced.shape, traced.stride(), strict=True)]
        order = sorted(range(traced.ndim), key=keys.__getitem__)
        return Layout(None if order == sorted(order) else tuple(order), traced.dtype, traced.device)

    def read(self, value: Tensor) -> torch.Tensor:
        tensor = value.torch()
        return self.applied(torch.complex(*tensor.unbind(-1)) if self.dtype.is_complex else tensor)

    def applied(self, tensor: torch.Tensor) -> torch.Tensor:
        if self.order is None:
            return tensor.to(self.device).contiguous()
        return torch.empty_permuted(tensor.shape, self.order, dtype=self.dtype, device=self.device).copy_(tensor)


def can_cross(tensor: torch.Tensor) -> bool:
    return tensor.dtype.to_real() in OUR_DTYPES and tensor.layout is torch.strided and tensor.device.type != "meta"


def as_real(value: torch.Tensor | float) -> torch.Tensor:
    """What the runner gets for a tensor or a float. A complex tensor has a last axis of two."""
    if not isinstance(value, torch.Tensor):
        return torch.tensor(value, dtype=torch.float64, device="cpu")
    return torch.view_as_real(value.resolve_conj()) if value.is_complex() else value


class Saved(torch.Tensor):
    """An activation that stays on the runner for the backward pass. Only a hook on saved tensors would read it.

    Attributes:
        paths: Those of the forward call that saved it.
    """

    value: Tensor
    paths: Any
    _layout: Layout

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(cls, value: Tensor, layout: Layout, paths: Any) -> "Saved":
        shape = value.shape[:-1] if layout.dtype.is_complex else value.shape
        saved = torch.Tensor._make_wrapper_subclass(cls, shape, dtype=layout.dtype, device=layout.device)
        saved.value, saved._layout, saved.paths = value, layout, paths
        return saved

    def numpy(self, *, force: bool = False) -> Any:
        return fetched(self).numpy(force=force)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return fetched(self).__reduce_ex__(protocol)

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        if op is torch.ops.aten.detach.default:
            return Saved(args[0].value, args[0]._layout, args[0].paths)
        args, kwargs = torch.fx.node.map_aggregate((args, kwargs or {}), fetched)
        return op(*args, **kwargs)


def fetched(value: Any) -> Any:
    """``value``, with its data if it is a saved activation."""
    return value._layout.read(value.value) if type(value) is Saved else value
