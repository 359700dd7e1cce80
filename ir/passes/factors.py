"""Finds the values that are only ever factors in a product's sums."""

from collections.abc import Iterable, Sequence

from ir.op import OpIr
from ir.ops.conv import Conv
from ir.ops.linear import LinearOpIr, MatmulOpIr
from ir.ops.shape import CastOpIr, PermuteOpIr, Reshaping, TransposeOpIr


def factors(ops: Sequence[OpIr], keep: Iterable[int]) -> set[int]:
    """The results of ``ops``, other than ``keep``, that only matrix products and convolutions multiply.

    Views and casts to floats may lie between. An error that is small beside such a value's largest element does no
    more harm than the rounding of those sums.
    """
    others = set(keep)
    for op in reversed(ops):
        if isinstance(op, MatmulOpIr | LinearOpIr | Conv):
            others.update(bias.id for bias in op.inputs[2:])
        elif not _keeps_values(op) or op.outputs[0].id in others:
            others.update(tensor.id for tensor in op.inputs)
    return {tensor.id for op in ops for tensor in op.outputs} - others


def _keeps_values(op: OpIr) -> bool:
    return op.dtype.is_float if isinstance(op, CastOpIr) else isinstance(op, Reshaping | PermuteOpIr | TransposeOpIr)
