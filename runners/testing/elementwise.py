"""Samples and references that the elementwise families share."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ir import DType
from runners.testing.draw import Draw
from runners.testing.reference import torch
from runners.testing.row import FLOATS, Row, Samples, bad, zeros


def unary_samples(draw: Draw) -> Samples:
    yield {"x": draw(draw.batch, 3, draw.size(1, 37))}
    yield {"x": draw.positive()}
    yield {"x": draw.edges()}
    if draw.dtype.is_float:
        yield {"x": draw.array([-1000, -100, -30, -9, -5, 5, 9, 30, 100, 1000])}
        yield {"x": draw.array([-3e-4, 1e-4, 2e-4])}
        yield {"x": draw.magnitudes(160)}
        yield {"x": draw.array(np.arange(-110, 110, 0.37))}


def binary_samples(draw: Draw) -> Samples:
    yield {"lhs": draw(draw.batch, 3, 5), "rhs": draw(draw.batch, 3, 5)}
    yield {"lhs": draw.tied(draw.batch, 1, draw.size(1, 9)), "rhs": draw.tied(draw.size(1, 4), 1)}
    yield {"lhs": draw(draw.batch, 7), "rhs": draw.number}
    yield {"lhs": draw.number, "rhs": draw()}
    yield {"lhs": draw.edges()[:, None], "rhs": draw.edges()}
    if draw.dtype.is_float:
        yield {"lhs": draw.magnitudes(12)[:, None], "rhs": draw.array([-3e4, -7, -1e-3, 2e-4, 0.3, 900])}


def as_tensor(value: Any, like: Any) -> Any:
    """A number in the dtype of the tensor beside it. A tensor or None stays as it is."""
    return value if value is None or torch.is_tensor(value) else torch.tensor(value, dtype=like.dtype)


def unary(
    name: str,
    dtypes: Sequence[DType] = FLOATS,
    samples: Callable[[Draw], Samples] = unary_samples,
    *,
    exact: bool = False,
) -> Row:
    """The row for an op that PyTorch has under the same name."""
    return Row(name, samples, lambda x: getattr(torch, name)(x), dtypes, exact=exact, floor=0)


def binary(
    name: str, theirs: str, dtypes: Sequence[DType], samples: Callable[[Draw], Samples] = binary_samples, **more: Any
) -> Row:
    """The row for an op that PyTorch calls ``theirs``."""
    invalid = [bad("[4]", rhs=zeros(4, dtype=dtypes[0])), bad("cast", rhs=zeros(5, dtype="i16"))]
    if DType.I32 in dtypes:
        invalid += [bad("0.5", lhs=zeros(2, dtype="i32"), rhs=0.5), bad("300", lhs=zeros(2, dtype="u8"), rhs=300)]

    def reference(lhs: Any, rhs: Any) -> Any:
        return getattr(torch, theirs)(as_tensor(lhs, rhs), as_tensor(rhs, lhs))

    return Row(name, samples, reference, dtypes, invalid, floor=0, **more)
