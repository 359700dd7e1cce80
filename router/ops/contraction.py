"""Einstein summation. Its ops are the same for all sizes."""

import itertools
import math
import re
import string
from collections.abc import Sequence

from ir.dim import differ, dims_in
from ir.ops import check
from router import shorthands
from router.capturing import require
from router.composite import Composite
from router.tensor import Tensor, TensorLike

_EINSUM = Composite("einsum")
_TERM = r"[a-zA-Z]*(\.\.\.[a-zA-Z]*)?"
_EQUATION = re.compile(rf"{_TERM}(,{_TERM})*(->{_TERM})?")


def einsum(equation: str, *operands: TensorLike, path: Sequence[tuple[int, int]] | None = None) -> Tensor:
    """Sums products as ``equation`` says, such as ``"bij,bjk->bik"``. Each pair is one batched matrix product.

    Args:
        path: For each step, the positions of two operands, whose product then goes last, as in ``opt_einsum``.
            By default, from left to right.
    """
    if (
        len(operands) == 1
        and isinstance(listed := operands[0], list | tuple)
        and any(isinstance(x, Tensor) for x in listed)
    ):
        operands = tuple(listed)
    tensors = _EINSUM.alike(check.NUMBERS, **{f"operand {place}": x for place, x in enumerate(operands)})
    terms, result = _labels(equation, tensors)
    _check_sizes(tensors, terms)
    pairs = _pairs(path, len(tensors))
    left = [_diagonals(x, term) for x, term in zip(tensors, terms, strict=True)]
    for pair in pairs:
        (x, ours), (y, theirs) = (left[position] for position in pair)
        left = [one for position, one in enumerate(left) if position not in pair]
        needed = result + "".join(term for _, term in left)
        left.append(_contracted(*_summed(x, ours, needed + theirs), *_summed(y, theirs, needed + ours), needed))
    x, labels = _summed(*left[0], result)
    return shorthands.permute(x, [labels.index(label) for label in result])


def _labels(equation: str, operands: Sequence[Tensor]) -> tuple[list[str], str]:
    """A label for each axis of each operand, and of the result."""
    if not isinstance(equation, str) or not _EQUATION.fullmatch(equation.replace(" ", "")):
        raise _EINSUM.invalid(f"equation must be letters for each operand, as in 'ij,...jk->...ik', not {equation!r}")
    left, arrow, right = equation.replace(" ", "").partition("->")
    if len(terms := left.split(",")) != len(operands):
        raise _EINSUM.invalid(f"{equation!r} is for {len(terms)} operands, not {len(operands)}")
    elided = [x.ndim - len(term.replace("...", "")) for x, term in zip(operands, terms, strict=True)]
    if any(count < 0 or (count and "..." not in term) for count, term in zip(elided, terms, strict=True)):
        raise _EINSUM.invalid(f"{equation!r} does not fit operands of ranks {[x.ndim for x in operands]}")
    for label in right.replace("...", ""):
        if right.count(label) > 1 or label not in left:
            raise _EINSUM.invalid(f"the result of {equation!r} has {label!r} twice, or no operand has it")
    spare = "".join(chr(0x100 + axis) for axis in range(max(elided)))
    if not arrow:
        right = "..." + "".join(sorted(label for label in string.ascii_letters if left.count(label) == 1))
    terms = [term.replace("...", spare[len(spare) - count :]) for term, count in zip(terms, elided, strict=True)]
    return terms, right.replace("...", spare)


def _check_sizes(operands: Sequence[Tensor], terms: Sequence[str]) -> None:
    """The axes with one label have one size within an operand, and broadcast between operands."""
    seen: list[tuple[int, str, int]] = []
    for place, (x, term) in enumerate(zip(operands, terms, strict=True)):
        seen += [(place, label, size) for label, size in zip(term, x.shape, strict=True)]
    for (first, label, ours), (second, other, theirs) in itertools.combinations(seen, 2):
        if label == other and differ(ours, theirs) and (first == second or (differ(ours, 1) and differ(theirs, 1))):
            name = label if label.isascii() else "..."
            raise _EINSUM.invalid(f"the axes with the label {name!r} have different sizes, {ours} and {theirs}")


def _pairs(path: Sequence[tuple[int, int]] | None, count: int) -> Sequence[Sequence[int]]:
    """The positions of each step's operands, among those that are left by then."""
    if path is None:
        return [(count - 1 - step, 0) if step else (0, 1) for step in range(count - 1)]
    if not _has_length(path, count - 1) or not all(_has_length(pair, 2) for pair in path):
        raise _EINSUM.invalid(f"path must list a pair of positions for each of {count - 1} steps, not {path!r}")
    pairs = [[check.integer(_EINSUM, "a position in path", position, 0) for position in pair] for pair in path]
    for step, pair in enumerate(pairs):
        if pair[0] == pair[1] or max(pair) >= count - step:
            raise _EINSUM.invalid(f"{pair} in path are not two of the {count - step} operands that are left by then")
    return pairs


def _has_length(value: object, length: int) -> bool:
    return isinstance(value, list | tuple) and len(value) == length


def _diagonals(x: Tensor, labels: str) -> tuple[Tensor, str]:
    """``x`` along the diagonal of each label that is repeated."""
    while repeated := next((label for label in labels if labels.count(label) > 1), None):
        pair = labels.index(repeated), labels.rindex(repeated)
        rest = [axis for axis in range(x.ndim) if axis not in pair]
        rows, columns = (x.shape[axis] for axis in pair)
        require(rows == columns, "einsum")
        x = shorthands.permute(x, [*rest, *pair]).flatten(-2)
        # A slice's step must be a number.
        x = x.index_select(-1, x.client.arange(rows) * (rows + 1)) if dims_in(rows) else x[..., :: rows + 1]
        labels = "".join(labels[axis] for axis in rest) + repeated
    return x, labels


def _summed(x: Tensor, labels: str, needed: str) -> tuple[Tensor, str]:
    """``x`` summed over the labels that nothing else has."""
    dims = tuple(axis for axis, label in enumerate(labels) if label not in needed)
    return shorthands.cast(x.sum(dims), x.dtype) if dims else x, "".join(label for label in labels if label in needed)


def _contracted(lhs: Tensor, left: str, rhs: Tensor, right: str, needed: str) -> tuple[Tensor, str]:
    sizes = dict(zip(left, lhs.shape, strict=True))
    for label, size in zip(right, rhs.shape, strict=True):
        (sizes[label],) = check.broadcast(_EINSUM, lhs=(sizes.get(label, 1),), rhs=(size,))
    batch = [label for label in left if label in right and label in needed]
    inner = [label for label in left if label in right and label not in needed]
    rows, columns = [label for label in left if label not in right], [label for label in right if label not in left]

    def grouped(x: Tensor, labels: str, *groups: list[str]) -> Tensor:
        x = shorthands.permute(
            shorthands.expand(x, [sizes[label] for label in labels]),
            [labels.index(one) for one in itertools.chain(*groups)],
        )
        return shorthands.reshape(x, [math.prod(sizes[label] for label in group) for group in groups])

    product = grouped(lhs, left, batch, rows, inner) @ grouped(rhs, right, batch, inner, columns)
    labels = "".join(batch + rows + columns)
    return shorthands.reshape(product, [sizes[label] for label in labels]), labels
