"""Resize. It is one ``interpolate`` where that reads the same elements, and otherwise weighted sums along each axis."""

import math
from collections.abc import Callable, Sequence

import attrs
import numpy as np

from ir import DType, InterpolateOptions, InvalidOpError
from ir.dim import dims_in, maximum, minimum, same
from ir.dtype import Array
from ir.ops.resampling import cubic, interpolation_taps
from router import ops
from router.capturing import require
from router.importers.movement import take
from router.importers.onnx.data_sizes import sizes_in
from router.importers.onnx.table import Node, axis_of, fixed, recorder, rule, static
from router.importers.rules import Refusal
from router.shorthands import cast, reshape
from router.tensor import Tensor


@attrs.frozen(eq=False)
class _Axis:
    """``size`` elements become ``count``.

    ``scale`` is their ratio before ``count`` was rounded, or None if that is a ratio of named sizes.
    """

    dim: int
    size: int
    count: int
    scale: float | None

    def centres(self, transformation: str) -> Tensor:
        """Where in the input each element of the output lies, in f64."""
        index = cast(recorder().arange(self.count), DType.F64)
        match transformation:
            case "half_pixel":
                return self._unscaled(index + 0.5) - 0.5
            case "pytorch_half_pixel":  # A single element lies at 0.
                return self.centres("half_pixel") * minimum(self.count - 1, 1)
            case "half_pixel_symmetric" if self.scale is None:
                return self.centres("half_pixel")
            case "half_pixel_symmetric" if self.scale is not None:
                size = recorder().full((), self.size, DType.F64)
                return self.centres("half_pixel") + size / 2 * (1 - self.count / (size * self.scale))
            case "tf_half_pixel_for_nn":  # An axis that keeps its size stays as it is.
                return index if self.scale is None and self.size == self.count else self._unscaled(index + 0.5)
            case "asymmetric":
                return self._unscaled(index)
            case "align_corners":
                return index * (self.size - 1) / maximum(self.count - 1, 1)
        raise Refusal(f"the coordinate transformation {transformation!r} is not supported")

    @property
    def is_named(self) -> bool:
        return bool(dims_in((self.size, self.count)))

    @property
    def is_exact(self) -> bool:
        if self.scale is None or self.is_named:
            return self.scale is None or self.scale.is_integer()
        return math.isclose(self.size * self.scale, self.count, rel_tol=1e-7)

    def _unscaled(self, positions: Tensor) -> Tensor:
        """Whole numbers and halves must come out exactly, since they decide which element is nearest."""
        if self.scale is None or self.is_exact:
            return positions * self.size / self.count
        return cast(cast(positions, DType.F32) / self.scale, DType.F64)  # The scale's own precision.


_ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "round_prefer_floor": lambda centres: ops.ceil(centres - 0.5),
    "round_prefer_ceil": lambda centres: ops.floor(centres + 0.5),
    "floor": ops.floor,
    "ceil": ops.ceil,
}
_NEAREST = {("asymmetric", "floor"): "nearest", ("half_pixel", "round_prefer_ceil"): "nearest_exact"}
"""The mode of ours that reads the same elements at any size."""


@rule("Resize")
def resize(
    node: Node,
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    """``roi`` and ``extrapolation_value`` concern only ``tf_crop_and_resize``, which is refused."""
    transformation = coordinate_transformation_mode
    dims = [axis_of(axis, x.ndim) for axis in axes or range(x.ndim)]
    every = _axes(x, dims, scales, sizes, keep_aspect_ratio_policy)
    centres = {axis: axis.centres(transformation) for axis in every}
    changed = [axis for axis in every if axis.scale != 1]
    shape = [next((axis.count for axis in changed if axis.dim == dim), size) for dim, size in enumerate(x.shape)]
    is_image = x.ndim == 4 and x.dtype.is_float and all(axis.dim >= 2 for axis in changed)

    if mode == "nearest":
        sources = {axis: _positions(_ROUNDINGS[nearest_mode](centres[axis]), axis) for axis in changed}
        for ours in ("nearest", "nearest_exact") if is_image else ():
            at_any_size = _NEAREST.get((transformation, nearest_mode)) == ours
            if all(
                at_any_size and one.is_exact if one.is_named else _reads(ours, one, sources[one]) for one in changed
            ):
                return ops.interpolate(x, shape[2:], mode=ours)
        for axis in changed:
            x = ops.index_select(x, axis.dim, sources[axis])
        return x

    if not x.dtype.is_float:
        raise Refusal(f"runtimes round the {mode} mode differently for integers")
    plain = not (antialias or exclude_outside) and (mode == "linear" or (mode == "cubic" and cubic_coeff_a == -0.75))
    usual = transformation in ("half_pixel", "pytorch_half_pixel", "align_corners")
    if is_image and plain and usual and all(axis.is_exact and not same(axis.count, 1) for axis in changed):
        for axis in changed if transformation == "pytorch_half_pixel" else ():
            require(axis.count >= minimum(axis.size, 2))
        return ops.interpolate(x, shape[2:], mode=f"bi{mode}", align_corners=transformation == "align_corners")
    radius = {"linear": 1, "cubic": 2}[mode]
    y = cast(x, x.dtype.compute)
    for axis in changed:
        shrink = min(axis.scale or _ratio(axis.count, axis.size), 1) if antialias else 1
        reach, middles = math.ceil(radius / shrink), centres[axis][:, None]
        positions = ops.floor(middles) + np.arange(1.0 - reach, reach + 1)
        distances = abs(positions - middles) * shrink
        curve = 1 - distances if mode == "linear" else cubic(distances, cubic_coeff_a, ops.where)
        weights = ops.where(distances < radius, curve, 0)
        if exclude_outside:
            weights = weights * cast((positions >= 0) & (positions < axis.size), DType.F64)
        y = _weighted(y, axis.dim, _positions(positions, axis), weights / ops.sum(weights, 1, keepdim=True))
    return cast(y, x.dtype)


def _axes(x: Tensor, dims: list[int], scales: Tensor | None, sizes: Tensor | None, policy: str) -> list[_Axis]:
    lengths = [x.shape[dim] for dim in dims]
    if sizes is not None and sizes.size:
        counts = sizes_in(sizes, "sizes")
        pairs = list(zip(counts, lengths, strict=True))
        ratios = [1.0 if same(*pair) else None if dims_in(pair) else _ratio(*pair) for pair in pairs]
        if policy != "stretch":
            ratio = {"not_larger": min, "not_smaller": max}[policy](_ratio(*pair) for pair in pairs)
            ratios, counts = [ratio] * len(dims), [math.floor(ratio * length + 0.5) for length in lengths]
    elif scales is not None and scales.size:
        ratios = static(scales, "scales").tolist()
        counts = [_scaled(*pair) for pair in zip(lengths, ratios, strict=True)]
    else:
        raise InvalidOpError("it needs scales or sizes")
    return [_Axis(*row) for row in zip(dims, lengths, counts, ratios, strict=True)]


def _ratio(count: int, size: int) -> float:
    count, size = fixed(count, "scale"), fixed(size, "scale")
    return count / size if size else math.inf


def _scaled(size: int, scale: float) -> int:
    """In f32, as ONNX's shape inference has it."""
    if dims_in(size) and scale.is_integer():
        return size * int(scale)
    return sizes_in(cast(recorder().full((), size, DType.F32) * scale, DType.I64), "result's shape")[0]


def _computed(x: Tensor) -> Tensor | Array:
    """As an array if it can be, however large."""
    return recorder().value(x) if recorder().knows(x) else x


def _positions(whole: Tensor, axis: _Axis) -> Tensor | Array:
    return _computed(ops.clamp(cast(whole, DType.I64), 0, axis.size - 1))


def _reads(mode: str, axis: _Axis, sources: Tensor | Array) -> bool:
    """Whether that mode of ours reads these elements."""
    taps = interpolation_taps(axis.size, axis.count, InterpolateOptions(mode, False))
    return np.array_equal(sources, taps.sources)


def _weighted(x: Tensor, dim: int, positions: Tensor | Array, weights: Tensor) -> Tensor:
    """For each row of ``positions``, the sum of those elements along ``dim`` times that row of ``weights``."""
    taps = take(x, dim, positions)
    return ops.sum(
        taps * _computed(cast(reshape(weights, positions.shape + (1,) * (x.ndim - dim - 1)), x.dtype)), dim + 1
    )
