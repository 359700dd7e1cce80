"""Functions that both importers build from several ops, in forms whose gradients are right too.

The side of a ``where`` that is not chosen gets a gradient of zero, and zero times infinity is NaN. So each side is
kept finite. The gradient of ``abs`` at 0 is zero, so it is used only where that is right for the function too.
"""

from collections.abc import Callable
from typing import Any

from router import ops
from router.gradients.variants import CUSTOM_BACKWARD, HARDTANH, variant
from router.shorthands import cast, reshape
from router.tensor import Tensor


def hardtanh(x: Tensor, low: float | None, high: float | None) -> Tensor:
    with variant(HARDTANH):
        return ops.clamp(x, low, high)


def custom_backward(x: Tensor, name: str) -> Tensor:
    """``x`` itself, marked so that differentiating through it raises an error."""
    with variant(CUSTOM_BACKWARD + name):
        return ops.stop_gradient(x)


def mish(x: Tensor) -> Tensor:
    return x * ops.tanh(ops.softplus(x, threshold=None))


def elu(x: Tensor, alpha: float, scale: float = 1, input_scale: float = 1) -> Tensor:
    exponent = ops.clamp(x, None, 0) * input_scale
    return ops.where(x > 0, x * scale, (_small_expm1 if input_scale > 0 else expm1)(exponent) * (alpha * scale))


def expm1(x: Tensor) -> Tensor:
    return ops.where(abs(x) < 1, _small_expm1(ops.clamp(x, -1, 1)), ops.exp(x) - 1)


def _small_expm1(x: Tensor) -> Tensor:
    """For ``x`` up to 1. Unlike ``exp(x) - 1``, it is accurate near 0."""
    tanh = ops.tanh(x * 0.5)
    return tanh * 2 / (1 - tanh)


def fmod(x: Tensor, y: Any) -> Tensor:
    """The remainder with the sign of ``x``."""
    if x.dtype.is_float:
        size = ops.where(x < 0, -x, x) % abs(y)
        return ops.where(x < 0, -size, size)
    rest = x % y
    return ops.sub(rest, cast((rest != 0) & ((x < 0) != (y < 0)), x.dtype) * y)


def magnitude_power(x: Tensor, exponent: float) -> Tensor:
    """A power of ``x``, which is not negative, as in a norm: at 0 its gradient is zero, where it would be infinite."""
    if exponent >= 1:
        return x if exponent == 1 else x**exponent
    is_zero = x == 0
    base = ops.where(is_zero, 1, x)
    return ops.where(
        is_zero, 0 if exponent > 0 else float("inf"), ops.sqrt(base) if exponent == 0.5 else base**exponent
    )


def norm(x: Tensor, order: float, total: Callable[[Tensor], Tensor]) -> Tensor:
    """The norm of a finite order other than 0, over the axes that ``total`` sums."""
    return magnitude_power(total(x * x if order == 2 else magnitude_power(abs(x), order)), 1 / order)


def dft(re: Tensor, im: Tensor | None, axis: int, n: int, inverse: bool = False) -> tuple[Tensor, Tensor]:
    """All ``n`` frequencies of a real or complex signal, as real and imaginary parts. The inverse is not scaled."""

    def mirrored(part: Tensor) -> Tensor:
        """The upper frequencies are the conjugates of the lower."""
        return ops.flip(ops.slice(part, axis, 1, (n + 1) // 2), axis)

    def of_real(signal: Tensor) -> tuple[Tensor, Tensor]:
        cos, sin = ops.rfft(signal, axis, n)
        sin = ops.concat([sin, -mirrored(sin)], axis)
        return ops.concat([cos, mirrored(cos)], axis), -sin if inverse else sin

    if im is None:
        return of_real(re)
    (a, b), (c, d) = of_real(re), of_real(im)
    return a - d, b + c


def pool3d(pool2d: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """A 3-D pool, as a 2-D one over each plane and then one over depth. Sizes are given for each of the three axes."""

    def pool(x: Tensor, **options: Any) -> Tensor:
        sizes = {name: value for name, value in options.items() if not isinstance(value, bool)}
        in_plane = {name: value[1:] for name, value in sizes.items()}
        in_depth = {name: (value[0], 0 if name == "padding" else 1) for name, value in sizes.items()}
        batch, channels, depth, *_ = x.shape
        planes = pool2d(reshape(x, (batch * channels, *x.shape[2:])), **options | in_plane)
        height, width = planes.shape[2:]
        pooled = pool2d(reshape(planes, (batch * channels, 1, depth, height * width)), **options | in_depth)
        return reshape(pooled, (batch, channels, pooled.shape[2], height, width))

    return pool
