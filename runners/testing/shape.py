"""Rows for ops that move elements, or convert them."""

from collections.abc import Callable
from typing import Any

from ir import DType
from runners.testing.draw import Draw
from runners.testing.reference import as_list, padded, torch, torch_dtype
from runners.testing.row import ANY, Arguments, Mistake, Row, Samples, bad, zeros


def _row(name: str, reference: Callable[..., Any], options: list[Arguments], *invalid: Mistake) -> Row:
    """A row whose samples are each of ``options`` on a ``[batch, 3, 1, 5]``."""

    def samples(draw: Draw) -> Samples:
        return ({"x": draw(draw.batch, 3, 1, 5)} | chosen for chosen in options)

    return Row(name, samples, reference, ANY, invalid, exact=True)


def _concats(draw: Draw) -> Samples:
    yield {"tensors": [draw(draw.batch, size, 3) for size in (2, 0, 5)], "dim": 1}
    yield {"tensors": [draw(draw.batch, 3), draw(draw.size(1, 4), 3)], "dim": -2}
    yield {"tensors": [draw(4)], "dim": 0}


def _stacks(draw: Draw) -> Samples:
    yield {"tensors": [draw(draw.batch, 4) for _ in range(3)], "dim": draw.size(-3, 2)}
    yield {"tensors": [draw(), draw()], "dim": -1}
    yield {"tensors": [draw(3)], "dim": 0}


def _slice(x: Any, dim: int, start: int | None = None, end: int | None = None, step: int = 1) -> Any:
    return x.movedim(dim, 0)[start:end:step].movedim(0, dim)


def _pads(draw: Draw) -> Samples:
    yield {"x": draw(draw.batch, 3, 4), "padding": [(0, 0), (1, 2), (3, 0)]}
    yield {"x": draw(draw.batch, 3), "padding": [draw.sizes(2, 0, 3), draw.sizes(2, 0, 3)], "value": draw.number}
    for mode, most in (("reflect", 3), ("edge", 6)):
        yield {"x": draw(draw.batch, 4, 5), "padding": [(0, 0), draw.sizes(2, 0, most), (most, 1)], "mode": mode}
        yield {"x": draw(4), "padding": [(1, most)], "mode": mode}


def _pad(x: Any, padding: Any, mode: str = "constant", value: float = 0) -> Any:
    if mode == "constant":
        return padded(x, padding, value) if x.numel() else x.new_full(padded(x, padding).shape, value)
    for axis, (begin, end) in enumerate(padding):
        last, index = x.shape[axis] - 1, torch.arange(-begin, x.shape[axis] + end)
        x = x.index_select(axis, last - (last - index.abs()).abs() if mode == "reflect" else index.clamp(0, last))
    return x


def _casts(draw: Draw) -> Samples:
    for dtype in ANY:
        yield {"x": draw.positive(draw.batch, 9) if dtype is DType.U8 else draw(draw.batch, 9), "dtype": str(dtype)}
    for name in ("f32", "bool") if draw.dtype.is_float else ("f64", "i8", "i64", "bool"):
        yield {"x": draw.edges(), "dtype": name}


_NO_AXIS, _COMPLEX = bad("dim 5", dim=5), bad("complex64", dtype="complex64")
_UNLIKE = [
    bad("f32[3,2]", tensors=[zeros(2, 3), zeros(3, 2)], dim=0),
    bad("f32[2]", tensors=[zeros(2, 3), zeros(2)], dim=0),
]
_UNLIKE += [bad("cast", tensors=[zeros(2, 3), zeros(2, 3, dtype="f16")]), _NO_AXIS]

ROWS = [
    _row(
        "reshape",
        lambda x, shape: x.reshape(shape),
        [{"shape": (5, -1, 3)}, {"shape": -1}],
        *(bad("30 elements", shape=(7, 4)), bad("(-1, -1)", shape=(-1, -1)), bad("-2", shape=(-2, 15))),
    ),
    _row(
        "flatten",
        lambda x, start_dim, end_dim: x.flatten(start_dim, end_dim),
        [{"start_dim": 1, "end_dim": -1}, {"start_dim": 0, "end_dim": 1}, {"start_dim": 2, "end_dim": 2}],
        bad("start_dim 2", start_dim=2, end_dim=1),
    ),
    _row("squeeze", lambda x, **dim: x.squeeze(**dim), [{"dim": 2}, {}, {"dim": 1}, {"dim": (-2, 3)}], _NO_AXIS),
    _row("unsqueeze", lambda x, dim: x.unsqueeze(dim), [{"dim": 0}, {"dim": 2}, {"dim": -1}], _NO_AXIS),
    _row(
        "permute",
        lambda x, dims: x.permute(dims),
        [{"dims": (0, 2, 3, 1)}, {"dims": (-1, 0, 1, 2)}],
        *(bad("(0, 1)", dims=(0, 1)), bad("twice", dims=(0, 1, 1, 2))),
    ),
    _row(
        "transpose",
        lambda x, dim0, dim1: x.transpose(dim0, dim1),
        [{"dim0": 0, "dim1": -1}, {"dim0": 1, "dim1": 1}],
        bad("dim 4", dim1=4),
    ),
    _row(
        "expand",
        lambda x, shape: x.expand(shape),
        [{"shape": (-1, 3, 4, 5)}, {"shape": (2, -1, -1, 0, 5)}, {"shape": (3, -1, -1, -1, -1)}],
        *(bad("[2, 6, 1, 5]", shape=(2, 6, 1, 5)), bad("[1, 5]", shape=(1, 5))),
    ),
    _row(
        "slice",
        _slice,
        [
            {"dim": 1, "start": 1},
            {"dim": -1, "start": -4, "end": 99, "step": 3},
            {"dim": 3, "start": 4, "end": 2},
            {"dim": 0, "start": -9, "end": -1},
        ],
        *(bad("-1", step=-1), bad("0", step=0), _NO_AXIS),
    ),
    _row(
        "split",
        lambda x, sizes, dim: x.split(sizes, dim),
        [{"sizes": 2, "dim": -1}, {"sizes": [1, 0, 2], "dim": 1}, {"sizes": 7, "dim": 0}],
        *(bad("[2, 2]", sizes=[2, 2]), bad("0", sizes=0), _NO_AXIS),
    ),
    _row(
        "unfold",
        lambda x, dim, size, step=1: x.unfold(dim, size, step),
        [{"dim": -1, "size": 2, "step": 3}, {"dim": 1, "size": 2}, {"dim": 3, "size": 0, "step": 2}],
        *(bad("size 6", size=6), bad("-1", size=-1), bad("step", step=0), _NO_AXIS),
    ),
    _row("flip", lambda x, dims: x.flip(as_list(dims, 1)), [{"dims": -1}, {"dims": (1, 0)}], bad("dim 4", dims=4)),
    Row("concat", _concats, lambda tensors, dim: torch.cat(tensors, dim), ANY, _UNLIKE, exact=True),
    Row("stack", _stacks, lambda tensors, dim: torch.stack(tensors, dim), ANY, _UNLIKE, exact=True),
    Row(
        "pad",
        _pads,
        _pad,
        ANY,
        [
            bad("3 axes", padding=[(1, 1)]),
            bad("-1", padding=[(0, 0), (0, 0), (-1, 0)]),
            bad("wrap", mode="wrap"),
            bad("(0, 3)", padding=[(0, 0), (0, 3), (0, 0)], mode="reflect"),
        ],
        exact=True,
    ),
    Row("cast", _casts, lambda x, dtype: x.to(torch_dtype(dtype)), ANY, [_COMPLEX], exact=True),
]
