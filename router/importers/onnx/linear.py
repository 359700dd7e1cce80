"""Matrix products."""

import itertools
import math
import string
from collections.abc import Sequence

from ir import InvalidOpError, MatmulOpIr
from ir.dim import same
from ir.ops import check
from router import ops
from router.importers.movement import permute
from router.importers.onnx.table import Node, recorder, rule
from router.importers.rules import widened
from router.shorthands import cast, expand, reshape
from router.tensor import Tensor


@rule("MatMul")
def matmul(node: Node, lhs: Tensor, rhs: Tensor) -> Tensor:
    is_weight = rhs.ndim == 2 and rhs.dtype.is_float and recorder().knows(rhs)
    return ops.linear(lhs, rhs) if is_weight else lhs @ rhs


@rule("Gemm")
def gemm(
    node: Node,
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    a, b = ops.transpose(a, -1, -2) if transA and a.ndim > 1 else a, b.T if transB else b
    c = c if beta else None
    if a.dtype.is_half and alpha == 1 and (c is None or (beta == 1 and same(c.shape, b.shape[1:]))):
        return ops.linear(a, b, c)
    return _scaled_product(node, a, b, c, alpha, beta)


@widened
def _scaled_product(node: Node, a: Tensor, b: Tensor, c: Tensor | None, alpha: float, beta: float) -> Tensor:
    product = matmul(node, a, b) if alpha == 1 else matmul(node, a, b) * alpha
    return product if c is None else product + (c if beta == 1 else c * beta)


@rule("Einsum")
@widened
def einsum(node: Node, *operands: Tensor, equation: str) -> Tensor:
    """Contracts from left to right, each pair as one batched matrix product."""
    terms, result = _labels(equation, operands)
    pairs = [_diagonals(x, term) for x, term in zip(operands, terms, strict=True)]
    x, labels = pairs[0]
    for position, (other, theirs) in enumerate(pairs[1:], 2):
        needed = result + "".join(term for _, term in pairs[position:])
        x, labels = _contracted(*_summed(x, labels, needed + theirs), *_summed(other, theirs, needed + labels), needed)
    x, labels = _summed(x, labels, result)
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
        x = ops.flatten(permute(x, [*rest, *pair]), -2)[..., :: x.shape[pair[0]] + 1]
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
