"""Finds what a model has spelled out around an attention, and which the op does by itself with a faster kernel."""

import functools
from collections.abc import Callable

import attrs
import numpy as np

from ir import ops
from ir.dim import same
from ir.dtype import Array
from ir.op import OpIr
from ir.passes.computation import Computation
from ir.passes.dataflow import Dataflow
from ir.passes.liveness import without_dead_ops
from ir.tensor import TensorIr


def simplify_attention(computation: Computation) -> list[OpIr]:
    """Drops a constant mask that hides nothing or is the causal one, and the copies of keys that heads share."""
    flow = Dataflow(computation)
    known = functools.cache(flow.constant)

    def simplified(op: OpIr) -> OpIr:
        if type(op) is not ops.AttentionOpIr or not computation.target.is_built_in(op):
            return op
        return _with_shared_heads(_without_mask(op, known), flow)

    return without_dead_ops(list(map(simplified, computation.ops)), computation.outputs)


def _without_mask(op: ops.AttentionOpIr, known: Callable[[TensorIr], Array | None]) -> ops.AttentionOpIr:
    if op.mask is None or (hidden := known(op.mask)) is None:
        return op
    if not hidden.any():
        return attrs.evolve(op, mask=None)
    queries, keys = op.scores_shape[2:]
    if same(hidden.shape[-2:], (queries, keys)) and (hidden != np.tri(queries, keys, keys - queries, bool)).all():
        return attrs.evolve(op, mask=None, options=attrs.evolve(op.options, is_causal=True))
    return op


def _with_shared_heads(op: ops.AttentionOpIr, flow: Dataflow) -> ops.AttentionOpIr:
    key, value = _before_repeat(op.key, flow), _before_repeat(op.value, flow)
    return attrs.evolve(op, key=key, value=value) if key and value and same(key.shape[1], value.shape[1]) else op


def _before_repeat(repeated: TensorIr, flow: Dataflow) -> TensorIr | None:
    """The tensor whose heads were each repeated, by way of ``[batch, heads, copies, length, dim]``."""
    if not (
        isinstance(merge := flow.maker(repeated), ops.ReshapeOpIr)
        and isinstance(expand := flow.maker(merge.x), ops.ExpandOpIr)
        and isinstance(split := flow.maker(expand.x), ops.ReshapeOpIr | ops.UnsqueezeOpIr)
        and len(expand.out.shape) == 5
    ):
        return None
    batch, heads, copies, *rest = expand.out.shape
    wanted = (batch, heads, *rest), (batch, heads, 1, *rest), (batch, heads * copies, *rest)
    return split.x if same((split.x.shape, split.out.shape, repeated.shape), wanted) else None
