"""Rows for quantised tensors. Integers are drawn from their dtype's whole range."""

from typing import Any

import numpy as np

from ir import DType
from ir.dtype import Array
from runners.testing.conv import conv, conv_layers
from runners.testing.draw import Draw
from runners.testing.reference import torch, torch_dtype
from runners.testing.row import Row, Samples, bad, zeros

_BYTES = (DType.U8, DType.I8)


def _whole(draw: Draw, dtype: DType, *shape: int) -> Array:
    limits = np.iinfo(dtype.numpy)
    return np.asarray(draw.rng.integers(limits.min, limits.max, shape, dtype.numpy, endpoint=True))


def _layouts(draw: Draw) -> list[tuple[tuple[int, ...], ...]]:
    """The shapes of a tensor, its scale and its zero point."""
    return [
        ((draw.batch, 5), (), ()),
        ((draw.batch, 3, 37), (3, 1), (3, 1)),
        ((draw.batch, 19), (19,), (1,)),
        ((draw.batch, 4, 6), (draw.batch, 4, 1), (6,)),
        ((), (), ()),
    ]


def _floats(draw: Draw) -> Samples:
    """Scales are powers of two, so that a quotient in f32 is the reference's, and many are ties."""
    for dtype in (*_BYTES, DType.I16):
        for shape, scale, zero in _layouts(draw)[: 2 if dtype is DType.I16 else None]:
            x, steps = draw.rng.integers(-600, 600, shape) / 4, 2.0 ** draw.rng.integers(-1, 3, scale)
            yield {
                "x": draw.array(x),
                "scale": draw.array(steps),
                "zero_point": _whole(draw, dtype, *zero),
                "dtype": dtype,
            }
        yield {"x": draw.array([*draw.edges(), *draw.magnitudes(12)]), "scale": draw.array(1), "dtype": dtype}
    yield {"x": draw.array(np.arange(-20, 21) * 20.5), "scale": draw.array(41), "dtype": DType.I8}


def _quantize(x: Any, scale: Any, dtype: str, zero_point: Any = 0) -> Any:
    limits = torch.iinfo(torch_dtype(dtype))
    return (
        ((x / scale).round() + zero_point).nan_to_num(limits.min).clamp(limits.min, limits.max).to(torch_dtype(dtype))
    )


def _integers(draw: Draw) -> Samples:
    for dtype in (*_BYTES, DType.I16, DType.I32):
        for shape, scale, zero in _layouts(draw)[: None if dtype in _BYTES else 1]:
            scales = draw.array(draw.rng.uniform(0.01, 0.3, scale) / (1 if dtype.itemsize < 4 else 2**14))
            yield {"x": _whole(draw, dtype, *shape), "scale": scales, "zero_point": _whole(draw, dtype, *zero)}
    yield {"x": _whole(draw, DType.I8, 3, draw.batch), "scale": draw.positive(3, 1)}


def _centred(x: Any, zero: Any) -> Any:
    return x.long() if zero is None else x.long() - zero.long()


def _extremes(dtype: DType, *shape: int) -> Array:
    """The least and the greatest in turn on the first axis. Two such products overflow 16 bits."""
    limits = np.iinfo(dtype.numpy)
    return (
        np.resize(np.array([limits.max, limits.min], dtype.numpy), shape[0]).repeat(np.prod(shape[1:])).reshape(shape)
    )


def _products(draw: Draw) -> Samples:
    rows, inner, columns = draw.sizes(3, 2, 40)
    for dtype in _BYTES:
        for lhs, rhs, lhs_zero, rhs_zero in (
            ((draw.batch, 5), (5, 3), (), ()),
            ((draw.batch, rows, inner), (inner, columns), (1,), (columns,)),
            ((draw.batch, 1, rows, inner), (3, inner, columns), (rows, 1), (3, 1, columns)),
            ((draw.batch, rows, inner), (draw.batch, inner, columns), (), None),
            ((inner,), (draw.batch, inner, columns), None, ()),
            ((rows, inner), (inner,), None, None),
            ((inner,), (inner,), (), (1,)),
            ((rows, draw.batch), (draw.batch, columns), (), ()),
        ):
            yield {
                "lhs": _whole(draw, draw.dtype, *lhs),
                "rhs": _whole(draw, dtype, *rhs),
                "lhs_zero": None if lhs_zero is None else _whole(draw, draw.dtype, *lhs_zero),
                "rhs_zero": None if rhs_zero is None else _whole(draw, dtype, *rhs_zero),
            }
        yield {"lhs": _extremes(draw.dtype, 2, 1031), "rhs": _extremes(dtype, 3, 1031).T.copy()}


def _layers(draw: Draw) -> Samples:
    for spatial in (1, 2, 3):
        for turn, layer in enumerate(conv_layers(spatial, draw)):
            dtype, shape = _BYTES[(turn + spatial) % 2], layer["weight"].shape
            yield {key: value for key, value in layer.items() if key not in ("bias", "output_grad")} | {
                "x": _whole(draw, draw.dtype, *layer["x"].shape),
                "weight": _whole(draw, dtype, *shape),
                "x_zero": None if turn % 4 == 1 else _whole(draw, draw.dtype),
                "weight_zero": (_whole(draw, dtype, shape[0]), None, _whole(draw, dtype))[turn % 3],
            }
    for dtype in _BYTES:
        yield {"x": _extremes(draw.dtype, 2, 115, 3, 3), "weight": _extremes(dtype, 3, 115, 3, 3)}


def _integer_conv(x: Any, weight: Any, x_zero: Any = None, weight_zero: Any = None, **options: Any) -> Any:
    weight = _centred(weight.movedim(0, -1), weight_zero).movedim(-1, 0)
    return conv(_centred(x, x_zero).double(), weight.double(), **options).long().int()


ROWS = [
    Row(
        "quantize",
        _floats,
        _quantize,
        invalid=[
            bad("scale f32[3] does not broadcast", scale=zeros(3)),
            bad("zero_point u8[1,2,5] does not broadcast", zero_point=zeros(1, 2, 5, dtype="u8")),
            bad("of dtype u8", zero_point=zeros(dtype="i8")),
            bad("not i32", dtype="i32"),
        ],
    ),
    Row(
        "dequantize",
        _integers,
        lambda x, scale, zero_point=None: _centred(x, zero_point) * scale,
        invalid=[
            bad("x f32[2,5] must be of dtype", x=zeros(2, 5)),
            bad("scale f32[3] does not broadcast", scale=zeros(3)),
            bad("of dtype u8", zero_point=zeros(dtype="i8")),
        ],
    ),
    Row(
        "integer_matmul",
        _products,
        lambda lhs, rhs, lhs_zero=None, rhs_zero=None: (_centred(lhs, lhs_zero) @ _centred(rhs, rhs_zero)).int(),
        _BYTES,
        [
            bad("4 rows", rhs=zeros(4, 3, dtype="u8")),
            bad("does not broadcast to [2, 1]", lhs_zero=zeros(5, dtype="u8")),
            bad("does not broadcast to [1, 3]", rhs_zero=zeros(5, 1, dtype="u8")),
            bad("of dtype u8", rhs_zero=zeros(dtype="i8")),
        ],
    ),
    Row(
        "integer_conv",
        _layers,
        _integer_conv,
        _BYTES,
        [
            bad("rank 2", x=zeros(2, 4, dtype="u8")),
            bad("rank 4", weight=zeros(6, 4, 3, 3, dtype="i8")),
            bad("is empty", weight=zeros(6, 4, 0, dtype="i8")),
            bad("3 channels", x=zeros(2, 3, 5, dtype="u8")),
            bad("x_zero u8[4] does not broadcast", x_zero=zeros(4, dtype="u8")),
            bad("weight_zero i8[4] does not broadcast", weight_zero=zeros(4, dtype="i8")),
        ],
    ),
]
