"""An embedding's ``max_norm``."""

from ir import DType
from router import ops
from router.importers.torch.reduction import norm
from router.importers.torch.table import Call, full, rule
from router.shorthands import reshape, wide
from router.tensor import Tensor


@rule("embedding_renorm")
def _renorm(call: Call, weight: Tensor, indices: Tensor, most: float, order: float) -> Tensor:
    """Shortens the rows that ``indices`` name."""
    is_used = ops.scatter(full(weight.shape[:1], False, DType.BOOL), 0, reshape(indices, (indices.size,)), True)
    lengths = norm(wide(weight), 1, order=order, keepdim=True)
    return ops.mul(wide(weight), ops.where(is_used[:, None] & (lengths > most), most / (lengths + 1e-7), 1))
