"""Calls that other libraries have got wrong, with expected results that are derived from the definitions."""

import functools
from collections.abc import Iterator
from typing import Any

import attrs
import numpy as np

from ir import DType
from ir.dtype import Array
from runners.testing.row import FLOATS, Arguments

NAN, INF = np.nan, np.inf


@attrs.frozen
class Trap:
    name: str
    arguments: Arguments
    answer: list[Array] | None
    tolerance: float | None = None


@functools.cache
def traps() -> dict[str, list[Trap]]:
    """The traps for each op that has any."""
    found: dict[str, list[Trap]] = {}
    for family in (_pools, _convs, _interpolations, _attentions, _others):
        for dtype in FLOATS:
            for case in family(dtype):
                found.setdefault(case.name, []).append(case)
    return found


def trap(name: str, *answer: Array, **arguments: Any) -> Trap:
    """With no ``answer``, the op's reference gives it."""
    return Trap(name, arguments, list(answer) or None)


def _array(values: Any, rank: int, dtype: DType = DType.F64) -> Array:
    """``values`` with leading axes of size 1."""
    return np.array(values, ndmin=rank).astype(dtype.numpy)


def _pools(dtype: DType) -> Iterator[Trap]:
    line, plane = (functools.partial(_array, rank=rank, dtype=dtype) for rank in (3, 4))
    two: Arguments = {"kernel_size": 2, "stride": 2, "padding": 1}
    yield trap("max_pool1d", line([1, 3, 5]), x=line([1, 2, 3, 4, 5]), ceil_mode=True, **two)
    yield trap("max_pool1d", line([-1, -2]), x=line([-1, -2]), **two)
    yield trap("max_pool1d", line([NAN]), x=line([1, NAN, 5, 6]), kernel_size=4)
    one = _array(1, 3, DType.I64)
    yield trap("max_pool1d_with_indices", line([NAN]), one, x=line([1, NAN, 5, 6]), kernel_size=4)
    yield trap("max_pool1d_with_indices", line([NAN]), one, x=line([INF, NAN, 5, NAN]), kernel_size=4)
    nans, firsts = plane([[1, NAN, 3], [NAN, NAN, NAN], [INF, 8, NAN]]), _array([[1, 1], [3, 4]], 4, DType.I64)
    yield trap("max_pool2d_with_indices", plane([[NAN] * 2] * 2), firsts, x=nans, kernel_size=2, stride=1)
    lowest, first = plane(np.full((2, 2), -INF)), _array(0, 4, DType.I64)
    yield trap("max_pool2d_with_indices", plane(-INF), first, x=lowest, kernel_size=2)
    yield trap("max_pool2d_with_indices", lowest, _array([[0, 1], [2, 3]], 4, DType.I64), x=lowest, **two)
    square, means = plane(np.arange(1, 17).reshape(4, 4)), [[14 / 9, 30 / 9, 2], [57 / 9, 11, 6], [4.5, 7.5, 4]]
    yield trap("avg_pool2d", _array(means, 4), x=square, kernel_size=3, stride=2, padding=1, ceil_mode=True)
    square, means = plane(np.arange(1, 26).reshape(5, 5)), [[4, 6, 7.5], [14, 16, 17.5], [21.5, 23.5, 25]]
    yield trap("avg_pool2d", plane(means), x=square, kernel_size=2, padding=[(0, 1), (0, 1)], count_include_pad=False)
    five, halves = line(range(5)), line([0.5, 0.5, 0.5, 0.5, 1])
    yield trap("avg_pool1d_backward", halves, x=five, output_grad=line([1, 1, 1]), kernel_size=2, ceil_mode=True)
    yield trap("adaptive_avg_pool1d", line([0.5, 2, 3.5]), x=five, output_size=3)
    yield trap("adaptive_avg_pool2d", plane(1), x=plane(np.ones((64, 64))), output_size=1)


def _convs(dtype: DType) -> Iterator[Trap]:
    line, ones = functools.partial(_array, rank=3, dtype=dtype), functools.partial(np.ones, dtype=dtype.numpy)
    yield trap("conv1d", line([3, 5, 7, 4]), x=line([1, 2, 3, 4]), weight=line([1, 1]), padding=[(0, 1)])
    reached = line([1, 1, 1, 1, 0, 0, 0])
    yield trap("conv1d_x_backward", reached, x=ones((1, 1, 7)), weight=ones((1, 1, 4)), output_grad=line(1), stride=4)
    overlaps, bias = np.outer([1, 2, 2, 1], [1, 2, 2, 1]), _array(range(6), 1, dtype)
    answer = _array([2 * overlaps + channel for channel in range(6)], 4)
    yield trap("conv_transpose2d", answer, x=ones((1, 4, 3, 3)), weight=ones((4, 3, 2, 2)), bias=bias, groups=2)


def _interpolations(dtype: DType) -> Iterator[Trap]:
    image = functools.partial(_array, rank=4, dtype=dtype)
    read = image([0, 1, 2, 3, 4, 5, 7, 8, 9, 10, 11, 13, 14, 15, 16, 17, 18, 20, 21, 22, 23, 24])
    yield trap("interpolate", read, x=image(range(26)), output_size=(1, 22), mode="nearest")
    curve = _array([-0.10546875, 0.2265625, 0.7734375, 1.10546875], 4)
    yield trap("interpolate", curve, x=image([0, 1]), output_size=(1, 4), mode="bicubic")
    ramp = _array(np.arange(9) * 5 / 8, 4)
    yield trap("interpolate", ramp, x=image(range(6)), output_size=(1, 9), mode="bilinear", align_corners=True)


def _attentions(dtype: DType) -> Iterator[Trap]:
    rows = functools.partial(_array, rank=4, dtype=dtype)
    two: Arguments = {"query": rows(1), "value": rows([[3], [6]])}
    yield trap("attention", rows(0), key=rows([[1], [2]]), mask=np.array([True, True]), **two)
    yield trap("attention", rows(6), key=rows([[NAN], [2]]), mask=np.array([True, False]), **two)
    yield trap("attention", rows(6), key=rows([[INF], [2]]), mask=np.array([True, False]), softcap=5.0, **two)
    three: Arguments = {"key": rows([[1], [1], [1]]), "value": rows([[3], [6], [12]]), "is_causal": True}
    yield trap("attention", rows(7), query=rows(1), **three)
    late = three | {"key": rows([[1], [1], [NAN]])}
    yield trap("attention", rows([[3], [4.5], [NAN]]), query=rows([[1], [1], [1]]), **late)


def _others(dtype: DType) -> Iterator[Trap]:
    vector = functools.partial(_array, rank=1, dtype=dtype)
    re, im = [-5, -11], [0, 3**0.5]
    yield trap("rfft", _array(re, 1), _array(im, 1), signal=vector([-9, 1, 3]), dim=-1)
    yield trap("irfft", vector([-9, 1, 3]), re=vector(re), im=vector(im), dim=-1, n=3)
    table, gradients = _array([[7], [7]], 2, dtype), _array([[0.2], [0.3]], 2, dtype)
    summed = _array([[0.5], [0]], 2)
    yield trap("embedding_backward", summed, weight=table, output_grad=gradients, indices=np.array([0, 0]))
    many = np.ones(4096, dtype.numpy)  # A sum that is kept in a half type stops at 256 or 2048.
    yield trap("sum", _array(4096, 0), x=many)
    yield trap("cumsum", _array(range(1, 4097), 1), x=many, dim=0)
    total, first = _array([[4096], [0]], 2), np.zeros(4096, np.int64)
    yield trap("embedding_backward", total, weight=table, output_grad=many[:, None], indices=first)
    yield trap("scatter_add", vector([4096]), x=vector([0]), index=first, src=many, dim=0)
    # Rounded to a half type first, these scalars would be 1 and 0.
    yield trap("sub", _array([2**-12], 1), lhs=vector([1]), rhs=1 - 2**-12)
    yield trap("mul", _array([2**-12], 1), lhs=vector([2**15]), rhs=2.0**-27)
    if dtype is DType.F32:  # The answer is for the numbers before they are rounded to f32, hence the tolerance.
        steps = 0.001 * np.arange(16)
        answer = (steps - 0.0075) / np.sqrt(21.25e-6 + 1e-5)
        yield Trap("layer_norm", {"x": vector(100 + steps), "gamma": vector([1] * 16)}, [answer], 0.003)
