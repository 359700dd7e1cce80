"""Einstein summation, for both importers. Its ops are the same for all sizes."""

import itertools
import math
import string
from collections.abc import Sequence

from ir import InvalidOpError, MatmulOpIr
from ir.dim import differ, dims_in
from ir.ops import check
from router import ops
from router.capturing import require
from router.importers.movement import diagonal, permute
from router.shorthands import cast, expand, reshape
from router.tensor import Tensor


def einsum(equation: str, operands: Sequence[Tensor], path: Sequence[int] | None = None) -> Tensor:
    """Contracts each pair as one batched matrix product, from left to right.

    A ``path`` has another order: the positions of two operands for each step, whose product goes last.
    """
    terms, result = _labels(equation, operands)
    left = [_diagonals(x, term) for x, term in zip(operands, terms, strict=True)]
    path = path or [0, 1, *[-1, 0] * len(left)]
    for step in range(len(operands) - 1):
        pair = [position % len(left) for position in path[2 * step : 2 * step + 2]]
        (x, ours), (y, theirs) = (left[position] for position in pair)
        left = [one for position, one in enumerate(left) if position not in pair]
        needed = result + "".join(term for _, term in left)
        left.append(_contracted(*_summed(x, ours, needed + theirs), *_summed(y, theirs, needed + ours), needed))
    x, labels = _summed(*left[0], result)
    return permute(x, [labels.index(label) for label in result])


def _labels(equation: str, operands: Sequence[Tensor]) -> tuple[list[str], str]:
    """A label for each axis of each operand, and of the result."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    elided = [x.ndim - len(term.replace("...", "")) for x, term in zip(operands, terms, strict=True)]
    if any(count < 0 or (count and "..." not in term) for count, term in zip(elided, terms, strict=True)):
        raise InvalidOpError(f"{equation!r} does not fit operands of ranks {[x.ndim for x in operands]}")
    spare = "".join(chr(0x100 + axis) for axis in range(max(elided)))
    if not arrow:
        right = "..." + "".join(sorted(label for label in string.ascii_letters if left.count(label) == 1))
    terms = [term.replace("...", spare[len(spare) - count :]) for term, count in zip(terms, elided, strict=True)]
    return terms, right.replace("...", spare)


def _diagonals(x: Tensor, labels: str) -> tuple[Tensor, str]:
    """``x`` along the diagonal of each label that is repeated."""
    while repeated := next((label for label in labels if labels.count(label) > 1), None):
        pair = labels.index(repeated), labels.rindex(repeated)
        rest = [axis for axis in range(x.ndim) if axis not in pair]
        rows, columns = (x.shape[axis] for axis in pair)
        if differ(rows, columns):
            raise InvalidOpError(f"the axes with the label {repeated!r} have different sizes, {rows} and {columns}")
        require(rows == columns, "einsum")
        if dims_in(rows, columns):  # A slice's step must be a number.
            x = diagonal(x, 0, *pair)
        else:
            x = ops.flatten(permute(x, [*rest, *pair]), -2)[..., :: rows + 1]
        labels = "".join(labels[axis] for axis in rest) + repeated
    return x, labels


def _summed(x: Tensor, labels: str, needed: str) -> tuple[Tensor, str]:
    """``x`` summed over the labels that nothing else has."""
    dims = tuple(axis for axis, label in enumerate(labels) if label not in needed)
    return cast(ops.sum(x, dims), x.dtype) if dims else x, "".join(label for label in labels if label in needed)


def _contracted(lhs: Tensor, left: str, rhs: Tensor, right: str, needed: str) -> tuple[Tensor, str]:
    sizes = dict(zip(left, lhs.shape, strict=True))
    for label, size in zip(right, rhs.shape, strict=True):
        (sizes[label],) = check.broadcast(MatmulOpIr, lhs=(sizes.get(label, 1),), rhs=(size,))
    batch = [label for label in left if label in right and label in needed]
    inner = [label for label in left if label in right and label not in needed]
    rows, columns = [label for label in left if label not in right], [label for label in right if label not in left]

    def grouped(x: Tensor, labels: str, *groups: list[str]) -> Tensor:
        x = permute(
            expand(x, [sizes[label] for label in labels]), [labels.index(one) for one in itertools.chain(*groups)]
        )
        return reshape(x, [math.prod(sizes[label] for label in group) for group in groups])

    product = grouped(lhs, left, batch, rows, inner) @ grouped(rhs, right, batch, inner, columns)
    labels = "".join(batch + rows + columns)
    return reshape(product, [sizes[label] for label in labels]), labels
