"""Resizing. Where PyTorch samples other positions than we do, they are found by running it on a probe."""

import functools
import math
from typing import Any

import numpy as np
import torch

from ir import DType
from ir.dim import dims_in, same
from router import ops
from router.capturing import require
from router.importers.rules import Refusal
from router.importers.torch.table import RULES, Call, arange, cast, constant, full, input_gradient, rule
from router.shorthands import reshape
from router.tensor import Tensor
from runners.torch.arrays import DTYPES, to_numpy


def _resize_axis(call: Call, probe: torch.Tensor, dim: int, *options: Any) -> torch.Tensor:
    """PyTorch's result for the rows of ``probe``, as if they lay along ``dim`` of the call's input."""
    *flags, factors = options
    resize, spatial = call.op.overloadpacket.default, range(2, len(call.shape))
    probe = probe.reshape(1, len(probe), *(-1 if axis == dim else 1 for axis in spatial))
    # The other axes come out with size 2: with one, PyTorch's antialiasing gives wrong results.
    sizes = [call.shape[dim] if axis == dim else 2 for axis in spatial]
    resized = resize(probe, sizes, *flags, *(factors[dim - 2] if factors and axis == dim else None for axis in spatial))
    return resized[0, :, *(slice(None) if axis == dim else 0 for axis in spatial)]  # type: ignore[no-any-return]


def _planar(call: Call, x: Tensor, mode: Any, align_corners: bool = False) -> Tensor:
    size = (1, *call.shape[2:])[-2:]
    planes = x if x.ndim == 4 else ops.unsqueeze(x, 2)
    return reshape(ops.interpolate(planes, size, mode=mode, align_corners=align_corners), call.shape)


@rule(" ".join(f"{name}{rank}d.vec" for name in ("upsample_nearest", "_upsample_nearest_exact") for rank in (1, 2, 3)))
def _nearest(call: Call, x: Tensor, size: Any, factors: Any) -> Tensor:
    exact, ours, sources = "exact" in call.name, True, {}
    if dims_in((x.shape[2:], call.shape[2:])):
        return _nearest_for_any_size(call, x, exact, factors)
    for dim in range(2, x.ndim):
        old, new = x.shape[dim], call.shape[dim]
        probe = torch.arange(old, dtype=DTYPES[x.dtype.compute] if x.dtype.is_float else torch.float32)
        sources[dim] = _resize_axis(call, probe[None], dim, factors)[0].long().numpy()
        ours &= np.array_equal(sources[dim], (2 * np.arange(new) + exact) * old // (2 * new))
    if ours and x.ndim <= 4 and x.dtype.is_float:
        return _planar(call, x, "nearest_exact" if exact else "nearest")
    for dim, index in sources.items():
        x = ops.index_select(x, dim, constant(index))
    return x


def _nearest_for_any_size(call: Call, x: Tensor, exact: bool, factors: Any) -> Tensor:
    """With no size to probe at, it repeats PyTorch's arithmetic, which rounds unless the ratio is a power of two."""
    sizes = list(zip(x.shape[2:], call.shape[2:], factors or [None] * (x.ndim - 2), strict=True))
    if any(factor and factor > 1 and factor % 1 for *_, factor in sizes):
        raise Refusal("with named sizes, a scale_factor above 1 must be whole; pass size instead")
    doubles = all(any(same(old * 2**power, new) for power in range(6)) for old, new, _ in sizes)
    if doubles and x.ndim <= 4 and x.dtype.is_float:
        return _planar(call, x, "nearest")
    dtype = x.dtype.compute if x.dtype.is_float else DType.F32
    for dim, (old, new, factor) in enumerate(sizes, 2):
        scale = 1 / factor if factor else full((), old, dtype) / full((), new, dtype)
        sources = cast((arange(new, dtype=dtype) + 0.5 * exact) * scale, DType.I64)
        x = ops.index_select(x, dim, ops.minimum(sources, old - 1))
    return x


@rule("upsample_linear1d.vec upsample_bilinear2d.vec upsample_trilinear3d.vec upsample_bicubic2d.vec")
@rule("_upsample_bilinear2d_aa.vec _upsample_bicubic2d_aa.vec")
def _smooth(call: Call, x: Tensor, size: Any, align_corners: bool, factors: Any) -> Tensor:
    if not x.dtype.is_float:
        raise Refusal("PyTorch resizes integers in fixed point, which is not imported; convert them to floats")
    name, is_named = call.name, dims_in((x.shape[2:], call.shape[2:]))
    if is_named and "_aa" in name:
        raise Refusal("antialiasing is not imported for named sizes")
    sizes = list(zip(x.shape[2:], () if align_corners else factors or (), call.shape[2:], strict=False))
    for old, factor, new in sizes if is_named else ():
        numerator, denominator = float(factor).as_integer_ratio()
        require(old * numerator == new * denominator)
    whole = is_named or all(math.isclose(old * factor, new) for old, factor, new in sizes)
    if whole and x.ndim <= 4 and "_aa" not in name:
        return _planar(call, x, "bicubic" if "cubic" in name else "bilinear", align_corners)
    if is_named:
        return _trilinear(cast(x, x.dtype.compute), call.shape, align_corners)
    x = cast(x, x.dtype.compute)
    for dim in range(2, x.ndim):
        identity = torch.eye(x.shape[dim], dtype=DTYPES[x.dtype])
        weights = constant(to_numpy(_resize_axis(call, identity, dim, align_corners, factors)))
        x = ops.transpose(ops.matmul(ops.transpose(x, dim, -1), weights), dim, -1)
    return x


def _trilinear(x: Tensor, shape: tuple[int, ...], align_corners: bool) -> Tensor:
    """Each plane, and then the depth."""
    (batch, channels, depth), (height, width) = x.shape[:3], shape[3:]
    resize = functools.partial(ops.interpolate, mode="bilinear", align_corners=align_corners)
    planes = resize(reshape(x, (batch, channels * depth, *x.shape[3:])), (height, width))
    return reshape(resize(reshape(planes, (batch, channels, depth, height * width)), (shape[2], height * width)), shape)


_RESIZES = [name.removesuffix(".vec") for name in RULES if "upsample" in name]


@rule(" ".join(f"{name}.default" for name in _RESIZES))
def _with_each_factor(call: Call, x: Tensor, size: list[int], *options: Any) -> Any:
    """The overloads that eager PyTorch runs, which take a size and an optional factor for each axis."""
    flags, factors = options[: -len(size)], options[-len(size) :]
    return Call(call.op.overloadpacket.vec, call.first).apply(x, size, *flags, factors if all(factors) else None)


@rule(" ".join(f"{name}_backward" for name in _RESIZES))
def _resize_backward(call: Call, grad: Tensor, size: list[int], shape: list[int], *options: Any) -> Tensor:
    return input_gradient(call.name.replace("_backward", ""), grad, full(shape, 0, grad.dtype), size, *options)
