"""Top-k, and running sums and products."""

from collections.abc import Callable

from ir import InvalidOpError
from router import ops
from router.importers.movement import subscript
from router.importers.onnx.data_sizes import sizes_in
from router.importers.onnx.table import RULES, Node, axis_of, integer, rule
from router.shorthands import cast
from router.tensor import Tensor


def _running(function: Callable[[Tensor, int], Tensor], identity: int) -> Callable[..., Tensor]:
    def running(node: Node, x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        dim = axis_of(integer(axis, "axis"), x.ndim)
        x = ops.flip(x, dim) if reverse else x
        if exclusive:
            x = subscript(ops.pad(x, [(int(one == dim), 0) for one in range(x.ndim)], value=identity), dim, slice(-1))
        total = cast(function(x, dim), x.dtype)
        return ops.flip(total, dim) if reverse else total

    return running


RULES.update(CumSum=_running(ops.cumsum, 0), CumProd=_running(ops.cumprod, 1))


@rule("TopK")
def topk(node: Node, x: Tensor, k: Tensor, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Tensor, ...]:
    """Always sorts: without ``sorted``, ONNX allows any order."""
    if len(counts := sizes_in(k, "k")) != 1:
        raise InvalidOpError(f"its k must have one element, not {len(counts)}")
    return ops.topk(x, counts[0], axis, bool(largest))
