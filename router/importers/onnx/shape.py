"""Ops that move elements, or convert them."""

import math
from collections.abc import Sequence
from typing import Any

from ir import DType, ExpandOpIr, InvalidOpError
from ir.dim import MAX_SIZE, ceil_div, dims_in, maximum, minimum, same, surely
from ir.ops import check
from router import ops
from router.capturing import require
from router.importers.movement import subscript
from router.importers.onnx.data_sizes import positions_in, shape_in, sizes_in
from router.importers.onnx.table import (
    Ints,
    Node,
    axis_of,
    direct,
    dtype_of,
    fixed,
    ints,
    recorder,
    rule,
    static,
)
from router.shorthands import cast, expand, permute, reshape
from router.tensor import Tensor

_OPEN_ENDS = (2**31 - 1, 2**63 - 1)  # To ONNX Runtime these mean "to the end", in either direction.

direct(Identity=lambda x: x)


@rule("Expand")
def expand_to(node: Node, x: Tensor, shape: Tensor) -> Tensor:
    """``x`` and ``shape`` broadcast against each other. Our op checks only ``x``."""
    given = tuple(sizes_in(shape, "shape"))
    sizes = check.broadcast(ExpandOpIr, x=x.shape, shape=given)
    for one, own, size in zip(reversed(given), reversed(x.shape), reversed(sizes), strict=False):
        if not (same(one, size) or same(one, 1)):
            require(minimum(abs(one - 1), abs(own - 1), abs(one - own)) == 0)
    return expand(x, sizes)


@rule("Cast")
def cast_to(node: Node, x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """``saturate`` and ``round_mode`` concern only the 8-bit floats, which have no dtype."""
    return cast(x, dtype_of(to))


@rule("CastLike")
def cast_like(node: Node, x: Tensor, other: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return cast(x, other.dtype)


@rule("Reshape")
def reshape_to(node: Node, x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    """A 0 stands for the size of ``x`` on that axis, and -1 for what is left. A named size must mean itself."""
    sizes = shape_in(shape)
    for axis, size in enumerate(sizes):
        if dims_in(size):
            is_literal = allowzero or axis >= x.ndim or same(size, x.shape[axis])
            require(size >= (0 if is_literal else minimum(x.shape[axis], 1)))
        elif size == 0 and not allowzero:
            sizes[axis] = x.shape[axis]
    return reshape(x, sizes)


@rule("Flatten")
def flatten(node: Node, x: Tensor, *, axis: int = 1) -> Tensor:
    axis = axis if axis == x.ndim else axis_of(axis, x.ndim)
    return reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@rule("Squeeze")
def squeeze(node: Node, x: Tensor, axes: Ints | None = None) -> Tensor:
    gone = {axis_of(axis, x.ndim) for axis in ints(axes, "axes")}
    if any(surely(x.shape[axis] != 1) for axis in gone):
        raise InvalidOpError(f"axes {sorted(gone)} of shape {x.shape} do not all have size 1")
    for axis in gone:
        require(x.shape[axis] == 1)
    return reshape(x, [size for axis, size in enumerate(x.shape) if (axis not in gone if gone else size != 1)])


@rule("Unsqueeze")
def unsqueeze(node: Node, x: Tensor, axes: Ints) -> Tensor:
    added, shape = ints(axes, "axes"), list(x.shape)
    for axis in sorted(axis_of(axis, x.ndim + len(added)) for axis in added):
        shape.insert(axis, 1)
    return reshape(x, shape)


@rule("Transpose")
def transpose(node: Node, x: Tensor, *, perm: Sequence[int] | None = None) -> Tensor:
    return permute(x, range(x.ndim)[::-1] if perm is None else perm)


@rule("Concat")
def concat(node: Node, *tensors: Tensor, axis: int) -> Tensor:
    return ops.concat(tensors, axis)


@rule("Split")
def split_up(
    node: Node, x: Tensor, split: Ints | None = None, *, axis: int = 0, num_outputs: int | None = None
) -> tuple[Tensor, ...]:
    size, count = x.shape[axis_of(axis, x.ndim)], num_outputs or len(node.outputs)
    each = ceil_div(size, count)
    return ops.split(x, ints(split, "sizes") or [each] * (count - 1) + [size - each * (count - 1)], axis)


@rule("Slice")
def slice_of(
    node: Node, x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None, steps: Tensor | None = None
) -> Tensor:
    first, last = positions_in(starts, "starts"), positions_in(ends, "ends")
    dims, strides = ints(axes, "axes") or range(len(first)), ints(steps, "steps") or [1] * len(first)
    if not len(first) == len(last) == len(dims) == len(strides):
        raise InvalidOpError("its starts, ends, axes and steps differ in length")
    for dim, start, end, step in zip(dims, first, last, strides, strict=True):
        axis = axis_of(dim, x.ndim)
        x = subscript(x, axis, _as_python(start, end, fixed(step, "step"), x.shape[axis]))
    return x


def _as_python(start: int, end: int, step: int, size: int) -> slice:
    """The slice that takes the same elements in Python. A bound that cuts nothing off is left open."""
    if step < 0:  # Going backwards from before the first element, Python takes nothing and ONNX takes that element.
        start = start if surely(start >= 0) else maximum(start, -size)
    is_open = any(same(end, far) for far in _OPEN_ENDS) or surely(end >= size if step > 0 else end < -size)
    return slice(
        None if step > 0 and same(start, 0) else start, None if is_open else end, max(-MAX_SIZE, min(step, MAX_SIZE))
    )


@rule("Tile")
def tile(node: Node, x: Tensor, repeats: Tensor) -> Tensor:
    pairs = list(zip(sizes_in(repeats, "repeats"), x.shape, strict=True))
    spaced = reshape(x, [one for size in x.shape for one in (1, size)])
    return reshape(expand(spaced, [one for pair in pairs for one in pair]), [math.prod(pair) for pair in pairs])


@rule("Pad")
def pad(
    node: Node,
    x: Tensor,
    pads: Tensor,
    value: Tensor | None = None,
    axes: Tensor | None = None,
    *,
    mode: Any = "constant",
) -> Tensor:
    amounts, dims = positions_in(pads, "pads"), range(x.ndim) if axes is None else ints(axes, "axes")
    if len(amounts) != 2 * len(dims):
        raise InvalidOpError(f"it needs two pads for each of {len(dims)} axes, but has {len(amounts)}")
    pairs = [(0, 0)] * x.ndim
    for dim, begin, end in zip(dims, amounts[: len(dims)], amounts[len(dims) :], strict=True):
        axis = axis_of(dim, x.ndim)
        size = x.shape[axis]
        # A negative amount crops, even padding.
        kept = size if surely(end >= 0) else maximum(size + end, 0)
        x = subscript(x, axis, _as_python(maximum(-begin, 0), kept, 1, size))
        pairs[axis] = maximum(begin + minimum(size + end, 0), 0), maximum(end + minimum(size + begin, 0), 0)
    padded = [axis for axis, pair in enumerate(pairs) if not same(pair, (0, 0))]
    if not padded:
        return x
    too_short = any(surely(maximum(*pair) >= size) for pair, size in zip(pairs, x.shape, strict=True))
    if mode == "wrap" or (mode == "reflect" and too_short):
        for axis in padded:
            x = ops.index_select(x, axis, _repeated_positions(x.shape[axis], *pairs[axis], mode))
        return x
    if mode != "constant" or value is None or not value.size:
        return ops.pad(x, pairs, mode)
    if recorder().knows(value):
        return ops.pad(x, pairs, mode, static(value, "value").item())
    return ops.where(ops.pad(recorder().ones(x.shape, DType.BOOL), pairs), ops.pad(x, pairs), reshape(value, ()))


def _repeated_positions(size: int, begin: int, end: int, mode: str) -> Tensor:
    """Which element each position of a padded axis holds, however often the axis has to be wrapped or reflected."""
    require(size > 0)
    positions = recorder().arange(-begin, size + end)
    if mode == "wrap":
        return positions % size
    return size - 1 - abs(positions % maximum(2 * size - 2, 1) - (size - 1))


@rule("Trilu")
def trilu(node: Node, x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    return (ops.triu if upper else ops.tril)(x, 0 if k is None else reshape(k, ()))


@rule("DepthToSpace")
def depth_to_space(node: Node, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, depth, height, width = x.shape
    channels, block = depth // blocksize**2, (blocksize, blocksize)
    layouts = {"DCR": ((*block, channels), (0, 3, 4, 1, 5, 2)), "CRD": ((channels, *block), (0, 1, 4, 2, 5, 3))}
    sizes, order = layouts[mode]
    blocks = permute(reshape(x, (batch, *sizes, height, width)), order)
    return reshape(blocks, (batch, channels, height * blocksize, width * blocksize))


@rule("SpaceToDepth")
def space_to_depth(node: Node, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, channels = x.shape[:2]
    height, width = (size // blocksize for size in x.shape[2:])
    blocks = reshape(x, (batch, channels, height, blocksize, width, blocksize))
    order = {"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)}[mode]
    return reshape(permute(blocks, order), (batch, channels * blocksize**2, height, width))
