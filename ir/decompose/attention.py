"""Attention by matmul and softmax. Unlike a kernel, this holds all the scores at once."""

import math

from ir import ops
from ir.builder import Builder
from ir.decompose.table import decomposition
from ir.dim import Dim, possibly, surely
from ir.dtype import DType
from ir.tensor import TensorIr


@decomposition(ops.AttentionOpIr)
def attention(b: Builder, op: ops.AttentionOpIr) -> TensorIr:
    batch, heads, queries, keys = op.scores_shape
    if surely(keys == 0):
        return b.zeros(op.out)
    # Query heads that share a key head are treated as one head with more queries.
    stacked = (batch, op.key.shape[1], heads // op.key.shape[1] * queries)
    query = b.reshape(op.query, (*stacked, op.query.shape[3]))
    scores = b.mul(b.reshape(b(ops.MatmulOpIr, query, b.transpose(op.key, 2, 3)), op.scores_shape), _scale(b, op))
    if (softcap := op.options.softcap) is not None:
        scores = b.mul(b(ops.TanhOpIr, b(ops.DivOpIr, scores, softcap)), softcap)
    scores = b.add(scores, op.attn_bias)
    for hidden in filter(None, (op.mask, op.options.is_causal and causal_mask(b, queries, keys))):
        scores = b(ops.WhereOpIr, hidden, -math.inf, scores)

    fully_masked = None
    if op.mask or op.attn_bias or (op.options.is_causal and possibly(queries > keys)):
        fully_masked = b(ops.AllOpIr, b(ops.EqualOpIr, scores, -math.inf), 3, True)
        scores = b(ops.WhereOpIr, fully_masked, 0, scores)  # Avoids a NaN that would reach the gradient.
    weights = b.reshape(b(ops.SoftmaxOpIr, scores, 3), (*stacked, keys))
    out = b.reshape(b(ops.MatmulOpIr, weights, op.value), op.out.shape)
    return b(ops.WhereOpIr, fully_masked, 0, out) if fully_masked else out


def _scale(b: Builder, op: ops.AttentionOpIr) -> TensorIr | float:
    is_named = op.options.scale is None and type(op.query.shape[3]) is Dim
    return b(ops.RsqrtOpIr, b.number(op.query.shape[3], op.query)) if is_named else op.scale


def causal_mask(b: Builder, queries: int, keys: int) -> TensorIr:
    """The keys that ``is_causal`` hides from each query."""
    last_visible = b.reshape(b(ops.ArangeOpIr, keys - queries, keys, 1, DType.I64), (queries, 1))
    return b(ops.GreaterOpIr, b(ops.ArangeOpIr, 0, keys, 1, DType.I64), last_visible)
