"""Resize. It is one ``interpolate`` where that reads the same elements, and otherwise weighted sums along each axis."""

import math
from collections.abc import Callable, Sequence

import attrs
import numpy as np

from ir import InterpolateOptions, InvalidOpError
from ir.dtype import Array
from ir.ops.resampling import cubic, interpolation_taps
from router import ops
from router.importers.movement import take
from router.importers.onnx.table import Node, axis_of, constant, rule, static
from router.importers.rules import Refusal
from router.shorthands import cast
from router.tensor import Tensor


@attrs.frozen
class _Axis:
    """``size`` elements become ``count``. ``scale`` is their ratio before ``count`` was rounded."""

    dim: int
    size: int
    count: int
    scale: float

    def centres(self, transformation: str) -> Array:
        """Where in the input each element of the output lies."""
        index, length = np.arange(self.count), self.size * self.scale
        match transformation:
            case "pytorch_half_pixel" if self.count == 1:
                return np.zeros(1)
            case "half_pixel" | "pytorch_half_pixel":
                return self._unscaled(index + 0.5) - 0.5
            case "half_pixel_symmetric":
                return self._unscaled(index + 0.5) - 0.5 + self.size / 2 * (1 - self.count / length)
            case "tf_half_pixel_for_nn":
                return self._unscaled(index + 0.5)
            case "asymmetric":
                return self._unscaled(index)
            case "align_corners" if self.count == 1:
                return np.zeros(1)
            case "align_corners":
                return index * (self.size - 1) / (self.count - 1)
        raise Refusal(f"the coordinate transformation {transformation!r} is not supported")

    @property
    def is_exact(self) -> bool:
        return math.isclose(self.size * self.scale, self.count, rel_tol=1e-7)

    def _unscaled(self, positions: Array) -> Array:
        """Whole numbers and halves must come out exactly, since they decide which element is nearest."""
        if self.is_exact:
            return np.asarray(positions * self.size / self.count)
        unscaled = positions.astype(np.float32) / np.float32(self.scale)  # The scale's own precision.
        return np.asarray(unscaled, np.float64)


_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda centres: np.ceil(centres - 0.5),
    "round_prefer_ceil": lambda centres: np.floor(centres + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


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
        rounded = _ROUNDINGS[nearest_mode]
        sources = {axis: rounded(centres[axis]).astype(np.int64).clip(0, axis.size - 1) for axis in changed}
        for ours in ("nearest", "nearest_exact") if is_image else ():
            options = InterpolateOptions(ours, False)
            taps = {axis: interpolation_taps(axis.size, axis.count, options) for axis in changed}
            if all(np.array_equal(sources[axis], taps[axis].sources) for axis in changed):
                return ops.interpolate(x, shape[2:], mode=ours)
        for axis in changed:
            x = ops.index_select(x, axis.dim, sources[axis])
        return x

    if not x.dtype.is_float:
        raise Refusal(f"runtimes round the {mode} mode differently for integers")
    plain = not (antialias or exclude_outside) and (mode == "linear" or (mode == "cubic" and cubic_coeff_a == -0.75))
    usual = transformation in ("half_pixel", "pytorch_half_pixel", "align_corners")
    if is_image and plain and usual and all(axis.is_exact and axis.count > 1 for axis in changed):
        return ops.interpolate(x, shape[2:], mode=f"bi{mode}", align_corners=transformation == "align_corners")
    radius = {"linear": 1, "cubic": 2}[mode]
    y = cast(x, x.dtype.compute)
    for axis in changed:
        shrink = min(axis.scale, 1) if antialias else 1
        reach = math.ceil(radius / shrink)
        positions = np.floor(centres[axis]).astype(np.int64)[:, None] + np.arange(1 - reach, reach + 1)
        distances = abs(positions - centres[axis][:, None]) * shrink
        curve = 1 - distances if mode == "linear" else cubic(distances, cubic_coeff_a)
        weights = np.where(distances < radius, curve, 0)
        if exclude_outside:
            weights = weights * ((positions >= 0) & (positions < axis.size))
        y = _weighted(y, axis.dim, positions.clip(0, axis.size - 1), weights / weights.sum(1, keepdims=True))
    return cast(y, x.dtype)


def _axes(x: Tensor, dims: list[int], scales: Tensor | None, sizes: Tensor | None, policy: str) -> list[_Axis]:
    lengths = np.array([x.shape[dim] for dim in dims])
    if sizes is not None and sizes.size:
        counts = static(sizes, "sizes")
        ratios = counts / lengths
        if policy != "stretch":
            ratios[:] = {"not_larger": min, "not_smaller": max}[policy](ratios)
            counts = np.floor(ratios * lengths + 0.5)
    elif scales is not None and scales.size:
        ratios = static(scales, "scales")
        counts = np.floor(ratios * lengths.astype(ratios.dtype))  # In f32, as ONNX's shape inference has it.
    else:
        raise InvalidOpError("it needs scales or sizes")
    columns = zip(dims, lengths, counts, ratios, strict=True)
    return [_Axis(dim, int(size), int(count), float(ratio)) for dim, size, count, ratio in columns]


def _weighted(x: Tensor, dim: int, positions: Array, weights: Array) -> Tensor:
    """For each row of ``positions``, the sum of those elements along ``dim`` times that row of ``weights``."""
    taps = take(x, dim, positions)
    return ops.sum(taps * constant(weights.reshape(positions.shape + (1,) * (x.ndim - dim - 1)), x.dtype), dim + 1)
