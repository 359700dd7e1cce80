"""Fourier transforms, and complex tensors as pairs of real ones."""

import math
from typing import Any

import numpy as np

from ir import DType
from router import ops
from router.importers import formulas
from router.importers.torch.arithmetic import atan2
from router.importers.torch.table import COMPLEX_RULES, RULES, Call, Complex, as_complex, cast, constant, rule
from router.shorthands import expand
from router.tensor import Tensor


def _scaled(z: Complex, size: int, normalization: int) -> Complex:
    """``normalization`` is the power of ``sqrt(size)`` to divide by."""
    factor = size ** (-normalization / 2)
    return Complex(z.re * factor, z.im * factor) if normalization else z


def _whole_spectrum(x: Tensor, dim: int) -> Complex:
    size = x.shape[dim]
    bins = np.arange(size)
    mirrored = constant(np.minimum(bins, size - bins))
    re, im = (ops.index_select(part, dim, mirrored) for part in ops.rfft(x, dim))
    signs = np.where(bins > size // 2, -1, 1).astype(x.dtype.numpy).reshape(-1, *[1] * (len(x.shape) - dim - 1))
    return Complex(re, im * constant(signs))


@rule("_fft_c2c", COMPLEX_RULES)
def _c2c(call: Call, z: Complex, dims: list[int], normalization: int, forward: bool) -> Complex:
    for dim in dims:
        a, b = (_whole_spectrum(part, dim) for part in (z.re, z.im))
        z = Complex(a.re - b.im, a.im + b.re) if forward else Complex(a.re + b.im, b.re - a.im)
    return _scaled(z, math.prod(z.re.shape[dim] for dim in dims), normalization)


@rule("_fft_r2c")
def _r2c(call: Call, x: Tensor, dims: list[int], normalization: int, onesided: bool) -> Complex:
    z = Complex(*ops.rfft(x, dims[-1])) if onesided else _whole_spectrum(x, dims[-1])
    return _scaled(_c2c(call, z, dims[:-1], 0, True), math.prod(x.shape[dim] for dim in dims), normalization)


@rule("_fft_c2r", COMPLEX_RULES)
def _c2r(call: Call, z: Complex, dims: list[int], normalization: int, size: int) -> Tensor:
    z = _scaled(_c2c(call, z, dims[:-1], normalization, False), size, normalization - 2)
    return ops.irfft(z.re, z.im, dims[-1], size)


@rule("view_as_real", COMPLEX_RULES)
def _view_as_real(call: Call, z: Complex) -> Tensor:
    return ops.stack([z.re, z.im], -1)


@rule("view_as_complex")
def _view_as_complex(call: Call, x: Tensor) -> Complex:
    return Complex(x[..., 0], x[..., 1])


@rule("complex")
def _complex(call: Call, re: Tensor, im: Tensor) -> Complex:
    return Complex(expand(re, call.shape), expand(im, call.shape))


@rule("polar")
def _polar(call: Call, length: Tensor, angle: Tensor) -> Complex:
    return Complex(length * ops.cos(angle), length * ops.sin(angle))


@rule("abs", COMPLEX_RULES)
def _abs(call: Call, z: Complex) -> Tensor:
    return formulas.magnitude_power(z.re * z.re + z.im * z.im, 0.5)


@rule("angle", COMPLEX_RULES)
def _angle(call: Call, z: Complex) -> Tensor:
    return atan2(z.im, z.re)


@rule("_conj _conj_physical", COMPLEX_RULES)
def _conj(call: Call, z: Complex) -> Complex:
    return Complex(z.re, -z.im)


def _parts(call: Call, value: Any) -> tuple[Any, Any]:
    if isinstance(value, Complex):
        return cast(value.re, call.dtype), cast(value.im, call.dtype)
    return (cast(value, call.dtype), 0.0) if isinstance(value, Tensor) else (value.real, value.imag)


@rule("mul", COMPLEX_RULES)
def _mul(call: Call, x: Any, y: Any) -> Complex:
    (a, b), (c, d) = _parts(call, x), _parts(call, y)
    return Complex(a * c - b * d, a * d + b * c)


@rule("div.Tensor", COMPLEX_RULES)
def _div(call: Call, x: Any, y: Any) -> Complex:
    (a, b), (c, d) = _parts(call, x), _parts(call, y)
    square = c * c + d * d
    return Complex((a * c + b * d) / square, (b * c - a * d) / square)


@rule("add sub", COMPLEX_RULES)
def _add(call: Call, x: Any, y: Any, alpha: float) -> Complex:
    (a, b), (c, d) = _parts(call, x), _parts(call, y)
    alpha = alpha if call.node.target.__name__.startswith("add") else -alpha
    return _complex(call, a + c * alpha, b + d * alpha)


@rule("_to_copy", COMPLEX_RULES)
def _to_copy(call: Call, z: Complex, *_: Any) -> Complex | Tensor:
    if call.dtype is DType.BOOL:
        return cast(z.re, DType.BOOL) | cast(z.im, DType.BOOL)  # type: ignore[no-any-return]
    return z if call.node.meta["val"].is_complex() else z.re


@rule("cat", COMPLEX_RULES)
def _cat(call: Call, parts: list[Any], dim: int) -> Complex:
    pairs = [as_complex(part) for part in parts]
    return Complex(RULES["cat"](call, [z.re for z in pairs], dim), RULES["cat"](call, [z.im for z in pairs], dim))


@rule(
    "alias clone view.default _unsafe_view squeeze unsqueeze expand permute slice.Tensor select.int",
    COMPLEX_RULES,
)
@rule("detach custom_backward flip neg sum mean index.Tensor index_select", COMPLEX_RULES)
def _on_each_part(call: Call, z: Complex, *options: Any) -> Complex:
    name = call.node.target.__name__
    real = RULES.get(name) or RULES[name.partition(".")[0]]
    return Complex(real(call, z.re, *options), real(call, z.im, *options))
