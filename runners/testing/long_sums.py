"""Cases that add up very many terms of one sign.

A running sum in f32 rounds each such term the same way, so after a million of them it is off by a hundredth. Random
terms would hide that, since their errors cancel.
"""

import functools
import math
from collections.abc import Iterator

import numpy as np

from ir.dtype import Array
from runners.testing.traps import Trap, trap

_TENTH = float(np.float32(0.1))
_MAX_OVERLAPPING = 20_000  # The work grows with the square of the number of overlapping windows.


@functools.lru_cache(2)
def long_sums(terms: int = 1_000_000, width: int = 2) -> dict[str, list[Trap]]:
    """The cases of each op that sums. Where the reference would be slow, a case comes with its answer.

    Args:
        terms: How many terms a sum has: a multiple of 1000.
        width: The size of the axes that are kept.
    """
    found: dict[str, list[Trap]] = {}
    for family in (_reductions, _products, _convs, _pools, _scatters, _norms, _deform_convs, _integers, _others):
        for case in family(terms, width):
            found.setdefault(case.name, []).append(case)
    return found


@functools.lru_cache(32)
def _repeated(values: tuple[float, ...], size: int) -> Array:
    """Cases share their large inputs."""
    return np.tile(np.array(values, np.float32), -(-size // len(values)))[:size]


def _tenths(*shape: int) -> Array:
    return _repeated((0.1,), math.prod(shape)).reshape(shape)


def _ones(*shape: int) -> Array:
    return _repeated((1,), math.prod(shape)).reshape(shape)


def _uneven(*shape: int) -> Array:
    """For ops that subtract the mean or the maximum first."""
    return _repeated((0.1, 0.1, 0.7), math.prod(shape)).reshape(shape)


def _sizes(terms: int, rank: int) -> tuple[int, ...]:
    return [(terms,), (1000, terms // 1000), (10, 100, terms // 1000)][rank - 1]


def _reductions(terms: int, width: int) -> Iterator[Trap]:
    for dim, shape in enumerate([(terms, width), (width, terms)]):
        yield from (trap(name, x=_tenths(*shape), dim=dim) for name in ("sum", "mean", "cumsum"))
        yield from (trap(name, x=_uneven(*shape), dim=dim) for name in ("var", "softmax", "log_softmax"))


def _products(terms: int, width: int) -> Iterator[Trap]:
    for rows in (1, width):
        yield trap("linear", x=_tenths(rows, terms), weight=_ones(terms, width))
        yield trap("linear_x_backward", weight=_ones(width, terms), output_grad=_tenths(rows, terms))
        yield trap("linear_weight_backward", x=_ones(terms, rows), output_grad=_tenths(terms, width))
    yield trap("linear_bias_backward", output_grad=_tenths(terms, width))
    yield trap("matmul", lhs=_tenths(terms), rhs=_ones(terms))
    yield trap("matmul", lhs=_tenths(width, terms), rhs=_ones(terms))
    yield trap("matmul", lhs=_tenths(2, 1, terms), rhs=_ones(2, terms, width))


def _convs(terms: int, width: int) -> Iterator[Trap]:
    for rank in (1, 2, 3):
        conv, transposed = f"conv{rank}d", f"conv_transpose{rank}d"
        sizes, point = _sizes(terms, rank), (1,) * rank
        deep, wide, narrow = _tenths(1, terms, *point), _tenths(1, 1, *sizes), _ones(1, width, *point)
        total = np.full(narrow.shape, terms * _TENTH)
        # Over channels, and over a kernel.
        yield trap(conv, total, x=deep, weight=_ones(width, terms, *point))
        yield trap(conv, total, x=wide, weight=_ones(width, 1, *sizes))
        yield trap(transposed, total, x=deep, weight=_ones(terms, width, *point))
        yield trap(f"{conv}_x_backward", total, x=narrow, weight=_ones(terms, width, *point), output_grad=deep)
        yield trap(f"{transposed}_x_backward", total, x=narrow, weight=_ones(width, 1, *sizes), output_grad=wide)
        # Over positions, and over a batch.
        for shape in ((1, width, *sizes), (terms, width, *point)):
            layer = {"x": _ones(*shape), "output_grad": _tenths(*shape)}
            for name in (conv, transposed):
                weight = _ones(width, width, *point)
                yield trap(f"{name}_weight_backward", np.full(weight.shape, terms * _TENTH), weight=weight, **layer)
                yield trap(f"{name}_bias_backward", bias=_ones(width), **layer)
    depthwise = {"x": _ones(1, width, terms), "output_grad": _tenths(1, width, terms), "weight": _ones(width, 1, 1)}
    yield trap("conv1d_weight_backward", np.full((width, 1, 1), terms * _TENTH), groups=width, **depthwise)


def _pools(terms: int, width: int) -> Iterator[Trap]:
    for rank in (1, 2, 3):
        sizes, point = _sizes(terms, rank), (1,) * rank
        many, one = _tenths(1, width, *sizes), _ones(1, width, *point)
        yield trap(f"adaptive_avg_pool{rank}d", x=many, output_size=1)
        yield trap(f"adaptive_avg_pool{rank}d", x=many, output_size=(2, *point[1:]))
        yield trap(f"adaptive_avg_pool{rank}d_backward", x=one, output_grad=many)
        if rank < 3:
            yield trap(f"avg_pool{rank}d", x=many, kernel_size=sizes)
            # Each of the windows holds the one element.
            window = {"kernel_size": sizes, "stride": 1, "padding": [size - 1 for size in sizes], "output_grad": many}
            total, first = np.full(one.shape, terms * _TENTH), np.zeros(many.shape, np.int32)
            yield trap(f"max_pool{rank}d_with_indices_backward", total, x=one, indices=first, **window)
            if terms <= _MAX_OVERLAPPING:
                yield trap(f"avg_pool{rank}d_backward", total / terms, x=one, **window)


def _scatters(terms: int, width: int) -> Iterator[Trap]:
    first, rows = np.zeros((terms, width), np.int32), _tenths(terms, width)
    yield trap("scatter_add", x=_ones(1, width), dim=0, index=first, src=rows)
    yield trap("scatter_nd", x=_ones(1, width), indices=first[:, :1], updates=rows, reduce="sum")
    yield trap("embedding_backward", weight=_ones(2, width), output_grad=rows, indices=first[:, 0].copy())
    for mode, sizes in (("nearest", (1, terms)), ("bilinear", _sizes(terms, 2))):
        resize = {"x": _ones(1, width, 1, 2), "output_size": sizes, "mode": mode}
        yield trap("interpolate_backward", output_grad=_tenths(1, width, *sizes), **resize)


def _norms(terms: int, width: int) -> Iterator[Trap]:
    yield trap("layer_norm", x=_uneven(width, terms), gamma=_ones(terms))
    yield trap("rms_norm", x=_tenths(width, terms), normalized_shape=terms)
    yield trap("group_norm", x=_uneven(1, width, terms), num_groups=width)


def _deform_convs(terms: int, width: int) -> Iterator[Trap]:
    total, still = terms * _TENTH, np.zeros((1, 2, 1, 1), np.float32)
    deep = {"x": _tenths(1, terms, 1, 1), "offset": still, "weight": _ones(width, terms, 1, 1)}
    yield trap("deform_conv2d", np.full((1, width, 1, 1), total), **deep)
    # Each window samples the one element, beyond which the image falls to 0.
    sizes = _sizes(terms, 2)
    offset = -np.indices(sizes, np.float32)[None]
    layer = {"x": _ones(1, 1, 1, 1), "weight": _ones(1, 1, 1, 1), "padding": [(0, size - 1) for size in sizes]}
    grads = np.full((1, 1, 1, 1), total), np.full(offset.shape, -_TENTH), np.full((1, 1, 1, 1), total)
    yield trap("deform_conv2d_backward", *grads, offset=offset, output_grad=_tenths(1, 1, *sizes), **layer)


def _integers(terms: int, width: int) -> Iterator[Trap]:
    """A million of these products are beyond the range of i32, and wrap around."""
    x, weight = np.full((width, terms), 255, np.uint8), np.full((width, terms), -127, np.int8)
    sums = np.full((width, width), -255 * 127 * terms, np.int64).astype(np.int32)
    yield trap("integer_matmul", sums, lhs=x, rhs=weight.T.copy())
    yield trap("integer_conv", sums[..., None], x=x.reshape(width, -1, 10), weight=weight.reshape(width, -1, 10))


def _others(terms: int, width: int) -> Iterator[Trap]:
    keys = {"query": _ones(1, 1, width, 1), "key": _uneven(1, 1, terms, 1), "value": _tenths(1, 1, terms, width)}
    yield trap("attention", **keys)
    yield trap("attention", is_causal=True, **keys)
    yield trap("rfft", signal=np.pad(_tenths(terms // 2), (0, terms // 2)), dim=0)  # So that neither part is all 0.
    yield trap("irfft", re=_tenths(terms // 2 + 1), im=np.zeros(terms // 2 + 1, np.float32), dim=0)
    yield trap("cross_entropy", x=_tenths(terms, width), target=np.zeros(terms, np.int32), weight=_tenths(width))
    yield trap("cross_entropy", x=_uneven(width, terms), target=_tenths(width, terms))
    yield trap("cross_entropy", x=_uneven(1, terms, width), target=np.zeros((1, width), np.int32), label_smoothing=0.5)
