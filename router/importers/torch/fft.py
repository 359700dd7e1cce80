"""Fourier transforms, and complex tensors as pairs of real ones."""

import itertools
import math
from typing import Any

from ir import DType
from ir.dim import Dim
from router import ops
from router.importers import formulas
from router.importers.torch.table import RULES, Call, Complex, as_complex, cast, complex_rule, full, rule
from router.shorthands import expand
from router.tensor import Tensor


def _scaled(z: Complex, size: int, normalization: int) -> Complex:
    """``normalization`` is the power of ``sqrt(size)`` to divide by."""
    if not normalization:
        return z
    factor = (full((), size, z.re.dtype) if isinstance(size, Dim) else size) ** (-normalization / 2)
    return Complex(z.re * factor, z.im * factor)


@complex_rule("_fft_c2c")
def _c2c(call: Call, z: Complex, dims: list[int], normalization: int, forward: bool) -> Complex:
    for dim in dims:
        z = Complex(*formulas.dft(z.re, z.im, dim, z.re.shape[dim], inverse=not forward))
    return _scaled(z, math.prod(z.re.shape[dim] for dim in dims), normalization)


@rule("_fft_r2c")
def _r2c(call: Call, x: Tensor, dims: list[int], normalization: int, onesided: bool) -> Complex:
    last = dims[-1]
    z = Complex(*(ops.rfft(x, last) if onesided else formulas.dft(x, None, last, x.shape[last])))
    return _scaled(_c2c(call, z, dims[:-1], 0, True), math.prod(x.shape[dim] for dim in dims), normalization)


@complex_rule("_fft_c2r")
def _c2r(call: Call, z: Complex, dims: list[int], normalization: int, size: int) -> Tensor:
    z = _scaled(_c2c(call, z, dims[:-1], normalization, False), size, normalization - 2)
    return ops.irfft(z.re, z.im, dims[-1], size)


@complex_rule("view_as_real")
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


@complex_rule("abs")
def _abs(call: Call, z: Complex) -> Tensor:
    return formulas.magnitude_power(z.re * z.re + z.im * z.im, 0.5)


@complex_rule("angle")
def _angle(call: Call, z: Complex) -> Tensor:
    return ops.atan2(z.im, z.re)


@complex_rule("_conj _conj_physical")
def _conj(call: Call, z: Complex) -> Complex:
    return Complex(z.re, -z.im)


def _parts(call: Call, value: Any) -> tuple[Any, Any]:
    if isinstance(value, Complex):
        return cast(value.re, call.dtype), cast(value.im, call.dtype)
    return (cast(value, call.dtype), 0.0) if isinstance(value, Tensor) else (value.real, value.imag)


@complex_rule("mul")
def _mul(call: Call, x: Any, y: Any) -> Complex:
    (a, b), (c, d) = _parts(call, x), _parts(call, y)
    return Complex(a * c - b * d, a * d + b * c)


@complex_rule("einsum")
def _einsum(call: Call, equation: str, operands: list[Any], path: list[int] | None) -> Complex:
    """A real one for each choice of parts, which is multiplied by a power of ``i``."""
    sums = [full(call.shape, 0, call.dtype)] * 4
    for choice in itertools.product(*(enumerate((z.re, z.im)) for z in map(as_complex, operands))):
        powers, parts = zip(*choice, strict=True)
        sums[sum(powers) % 4] += RULES["einsum"](call, equation, parts, path)
    return Complex(sums[0] - sums[2], sums[1] - sums[3])


@complex_rule("div.Tensor")
def _div(call: Call, x: Any, y: Any) -> Complex:
    (a, b), (c, d) = _parts(call, x), _parts(call, y)
    square = c * c + d * d
    return Complex((a * c + b * d) / square, (b * c - a * d) / square)


@complex_rule("add sub")
def _add(call: Call, x: Any, y: Any, alpha: float) -> Complex:
    (a, b), (c, d) = _parts(call, x), _parts(call, y)
    alpha = alpha if call.name.startswith("add") else -alpha
    return _complex(call, a + c * alpha, b + d * alpha)


@complex_rule("_to_copy")
def _to_copy(call: Call, z: Complex, *_: Any) -> Complex | Tensor:
    if call.dtype is DType.BOOL:
        return cast(z.re, DType.BOOL) | cast(z.im, DType.BOOL)  # type: ignore[no-any-return]
    return z if call.first.dtype.is_complex else z.re


@complex_rule("copy")
def _copy(call: Call, target: Any, source: Any, *_: Any) -> Complex | Tensor:
    z = as_complex(source)
    return _to_copy(call, _complex(call, z.re, z.im))


@complex_rule("where.self")
def _where(call: Call, mask: Tensor, x: Any, y: Any) -> Complex:
    (a, b), (c, d) = _parts(call, x), _parts(call, y)
    return _complex(call, ops.where(mask, a, c), ops.where(mask, b, d))


@complex_rule("slice_scatter select_scatter")
def _scatter(call: Call, target: Complex, source: Any, *place: Any) -> Complex:
    real, z = RULES[call.name.partition(".")[0]], as_complex(source)
    return Complex(real(call, target.re, z.re, *place), real(call, target.im, z.im, *place))


@complex_rule("constant_pad_nd")
def _pad(call: Call, z: Complex, amounts: list[int], value: complex) -> Complex:
    real = RULES["constant_pad_nd"]
    return Complex(real(call, z.re, amounts, value.real), real(call, z.im, amounts, value.imag))


@complex_rule("cat")
def _cat(call: Call, parts: list[Any], dim: int) -> Complex:
    pairs = [as_complex(part) for part in parts]
    return Complex(RULES["cat"](call, [z.re for z in pairs], dim), RULES["cat"](call, [z.im for z in pairs], dim))


@complex_rule("alias clone view.default _unsafe_view squeeze unsqueeze expand permute slice.Tensor select.int")
@complex_rule("detach custom_backward flip neg sum mean index.Tensor index_select")
def _on_each_part(call: Call, z: Complex, *options: Any) -> Complex:
    real = RULES.get(call.name) or RULES[call.name.partition(".")[0]]
    return Complex(real(call, z.re, *options), real(call, z.im, *options))
