"""Attention with the masks added to the scores, which is fast, and correct unless the result has a NaN."""

import math

from ir import ops
from ir.dtype import DType
from ir.onnx.arithmetic import with_number
from ir.onnx.emitter import LONG_VECTOR_SUM, Emitter, Value, rule


@rule(ops.AttentionOpIr)
def attention(g: Emitter, op: ops.AttentionOpIr) -> Value | None:
    if not g.guarded or op.query.dtype is not DType.F32 or max(op.key.shape[2:]) > LONG_VECTOR_SUM:
        return None
    batch, heads, queries, _ = op.scores_shape
    grouped, stacked = op.key.shape[1] < heads, (batch, op.key.shape[1], heads // op.key.shape[1] * queries, -1)
    scores = g(
        "MatMul", g.reshape(op.query, stacked) if grouped else op.query, g("Transpose", op.key, perm=(0, 1, 3, 2))
    )
    scores = with_number(g, "Mul", g.reshape(scores, op.scores_shape) if grouped else scores, op.scale, op.scores_shape)
    if (softcap := op.options.softcap) is not None:
        scores = g("Tanh", with_number(g, "Div", scores, softcap, op.scores_shape))
        scores = with_number(g, "Mul", scores, softcap, op.scores_shape)
    fully_masked = None
    if bias := _bias(g, op):
        scores = g("Add", scores, bias)
        fully_masked = g("Equal", g("ReduceMax", bias, g.constant([-1])), -math.inf)
    weights = g("Softmax", scores, axis=3)
    out = g("MatMul", g.reshape(weights, stacked) if grouped else weights, op.value)
    out = g.reshape(out, op.out.shape) if grouped else out
    out = g("Where", fully_masked, 0, out) if fully_masked else out
    for tensor in (op.query, op.key, out):
        g.guard_nan(tensor)
    return out


def _bias(g: Emitter, op: ops.AttentionOpIr) -> Value | None:
    """All that is added to the scores, in no larger a shape than the masks have."""
    if not (op.attn_bias or op.mask or op.options.is_causal):
        return None
    queries, keys = op.scores_shape[2:]
    bias = g("Expand", g.value(op.attn_bias or 0, op.query.dtype), g.constant([1]))
    if op.attn_bias:
        g.guard_nan(bias)
    if op.mask:
        bias = g("Where", op.mask, -math.inf, bias)
    if op.options.is_causal:
        causal_mask = g("Greater", g.range(keys), g.reshape(g.range(keys - queries, keys), (queries, 1)))
        bias = g("Where", causal_mask, -math.inf, bias)
    return bias
