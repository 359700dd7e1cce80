"""Ops that move elements without arithmetic."""

import math
from typing import Any

import numpy as np
import torch

from ir.dim import MAX_SIZE, Dim, maximum, minimum, possibly, same, surely
from ir.dtype import Array
from router import ops
from router.capturing import require
from router.importers import formulas
from router.importers.movement import diagonal, take
from router.importers.rules import Refusal, plain
from router.importers.torch.indexing import from_start, put
from router.importers.torch.table import Call, cast, constant, full, input_gradient, rule
from router.shorthands import expand, permute, reshape
from router.tensor import Tensor

rule("custom_backward")(plain(formulas.custom_backward))
rule("diagonal")(plain(diagonal))
rule("permute")(plain(permute))
rule("split_with_sizes")(plain(ops.split))


@rule("alias clone lift_fresh_copy _to_copy")
def _same(call: Call, x: Tensor, *_: Any) -> Tensor:
    return x


@rule("detach")
def _detach(call: Call, x: Tensor) -> Tensor:
    return ops.stop_gradient(x) if x.dtype.is_float and call.node else x


@rule("squeeze")
def _squeeze(call: Call, x: Tensor, dims: int | list[int] | None = None) -> Tensor:
    """A graph's ranks are fixed, so a named size that PyTorch has kept must not be 1."""
    axes = range(x.ndim) if dims is None or not x.shape else [dims] if isinstance(dims, int) else dims
    if sum(same(x.shape[axis], 1) for axis in axes) != x.ndim - len(call.shape):
        raise Refusal("the rank of its result depends on a named size; squeeze only the axes that are always 1")
    for axis in axes:
        if not same(x.shape[axis], 1):
            require(x.shape[axis] != 1)
    return reshape(x, call.shape)


@rule("view.default _unsafe_view unsqueeze")
def _view(call: Call, x: Tensor, *_: Any) -> Tensor:
    return reshape(x, call.shape)


@rule("expand")
def _expand(call: Call, x: Tensor, *_: Any) -> Tensor:
    return expand(x, call.shape)


@rule("slice.Tensor")
def _slice(call: Call, x: Tensor, dim: int, start: int | None, end: int | None, step: int) -> Tensor:
    return x if same(call.shape, x.shape) else sliced(x, dim, start, end, step)


def sliced(x: Tensor, dim: int, start: int | None, end: int | None, step: int) -> Tensor:
    end = None if end is None or surely(end >= MAX_SIZE) else end
    return ops.slice(x, dim, start, end, minimum(step, MAX_SIZE))


@rule("select.int")
def _select(call: Call, x: Tensor, dim: int, index: int) -> Tensor:
    index = from_start(index, x.shape[dim])
    return reshape(ops.slice(x, dim, index, index + 1), call.shape)


@rule("cat")
def _cat(call: Call, tensors: list[Tensor], dim: int) -> Tensor:
    parts = [cast(part, call.dtype) for part in tensors if not same(part.size, 0)]
    if not parts:
        return full(call.shape, 0, call.dtype)
    return parts[0] if len(parts) == 1 else ops.concat(parts, dim)


@rule("flip")
def _flip(call: Call, x: Tensor, dims: list[int]) -> Tensor:
    return ops.flip(x, dims) if dims and x.shape else x


@rule("repeat")
def _repeat(call: Call, x: Tensor, repeats: list[int]) -> Tensor:
    sizes = (1,) * (len(repeats) - x.ndim) + x.shape
    x = reshape(x, sizes)
    for dim, times in enumerate(repeats):
        if not same(times, 1):
            before, after = x.shape[:dim], x.shape[dim + 1 :]
            rows = reshape(x, (math.prod(before), 1, sizes[dim] * math.prod(after)))
            x = reshape(ops.expand(rows, (-1, times, -1)), (*before, times * sizes[dim], *after))
    return x


def _pad(x: Tensor, amounts: list[int], mode: Any, value: Any = 0) -> Tensor:
    """``amounts`` start from the last axis, and a negative one crops."""
    pairs = [(0, 0)] * (x.ndim - len(amounts) // 2) + list(zip(amounts[::2], amounts[1::2], strict=True))[::-1]
    x = ops.pad(x, [(maximum(begin, 0), maximum(end, 0)) for begin, end in pairs], mode, cast(value, x.dtype))
    for dim, (begin, end) in enumerate(pairs):
        if possibly(minimum(begin, end) < 0):
            x = ops.slice(x, dim, maximum(-begin, 0), x.shape[dim] + minimum(end, 0))
    return x


@rule("constant_pad_nd")
def _constant_pad(call: Call, x: Tensor, amounts: list[int], value: Any) -> Tensor:
    for size, begin, end in zip(reversed(x.shape), amounts[::2], amounts[1::2], strict=False):
        require(size + minimum(begin, 0) + minimum(end, 0) >= 0, "negative padding")
    return _pad(x, amounts, "constant", value)


@rule("reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d replication_pad3d")
def _pad_from_edges(call: Call, x: Tensor, amounts: list[int]) -> Tensor:
    return _pad(x, amounts, "reflect" if call.name.startswith("reflection") else "edge")


@rule(" ".join(f"{mode}_pad{rank}d_backward" for mode in ("reflection", "replication") for rank in (1, 2, 3)))
def _pad_backward(call: Call, grad: Tensor, x: Tensor, amounts: list[int]) -> Tensor:
    return input_gradient(call.name.replace("_backward", ""), grad, x, amounts)


@rule("unfold")
def _unfold(call: Call, x: Tensor, dim: int, size: int, step: int) -> Tensor:
    return ops.unfold(x, dim, size, step) if x.shape else reshape(x, (1,))[:size]


@rule("unfold_backward")
def _unfold_backward(call: Call, windows: Tensor, shape: list[int], dim: int, size: int, step: int) -> Tensor:
    """It adds where windows overlap, and gives 0 between them. Export also writes through ``unfold`` with it."""
    if call.node is None:
        return input_gradient("unfold", windows, full(shape, 0, windows.dtype), dim, size, step)
    count = windows.shape[dim % len(shape)] if shape else 1
    if windows.size != math.prod(shape) or (count > 1 and size != step):
        raise Refusal("it writes through windows of unfold that overlap or leave gaps; write to slices instead")
    dim %= len(shape) or 1
    order = [*range(dim + 1), len(shape), *range(dim + 1, len(shape))]
    return reshape(permute(windows, order) if shape else windows, shape)


@rule("as_strided")
def _as_strided(call: Call, x: Tensor, size: list[int], stride: list[int], offset: int | None) -> Tensor:
    return take(reshape(x, (x.size,)), 0, _strided_positions(call, size, stride, offset))


@rule("as_strided_scatter")
def _write_strided(call: Call, x: Tensor, source: Tensor, size: list[int], stride: list[int], offset: Any) -> Tensor:
    positions = _strided_positions(call, size, stride, offset)
    if np.unique(positions).size < positions.size:
        raise Refusal("it writes through a view whose elements overlap; write to a clone of the view")
    return put(x, constant(positions), source)


def _strided_positions(call: Call, size: list[int], stride: list[int], offset: int | None) -> Array:
    """Which element of the call's first argument lies at each address of the view."""
    if call.node is None:
        raise Refusal("its result depends on how its argument lies in memory")
    source = call.node.args[0].meta["val"]
    if any(isinstance(one, torch.SymInt | Dim) for one in (*source.shape, *source.stride(), *size, *stride, offset)):
        raise Refusal("it is not imported for named sizes; use slices, expand or unfold")
    addresses = torch.arange(source.untyped_storage().nbytes() // source.element_size())
    elements = torch.full_like(addresses, -1)
    own = addresses.as_strided(source.shape, source.stride(), source.storage_offset()).flatten()
    elements[own] = torch.arange(len(own))
    offset = source.storage_offset() if offset is None else offset
    last = offset + sum((count - 1) * step for count, step in zip(size, stride, strict=True))
    if (all(size) and last >= len(elements)) or ((positions := elements.as_strided(size, stride, offset)) < 0).any():
        raise Refusal("it reaches memory outside its argument; pass the whole tensor that the argument is a view of")
    return positions.numpy()
