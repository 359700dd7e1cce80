"""The spellings of attention: ``softmax(query @ key * scale + bias) @ value``, with masks, at any rank.

Where a row's keys are all hidden, ``attention`` gives zeros and a softmax does not. So some small ops on the bias come
with the op, unless the row is known to show a key.
"""

import functools
import math

import numpy as np

from ir import ops
from ir.builder import Builder
from ir.dim import differ, same
from ir.dtype import Array
from ir.op import OpIr
from ir.options import AttentionModuleOptions
from ir.passes.dataflow import Dataflow
from ir.passes.patterns import Kinds, Match, Number, Op, Pattern, Spelling, Tensor
from ir.tensor import Shape, TensorIr

_RESHAPES: Kinds = frozenset({ops.ReshapeOpIr, ops.FlattenOpIr, ops.UnsqueezeOpIr, ops.SqueezeOpIr})
_LOWEST = float(np.finfo(np.float32).min)  # A score that is added to this is lost in the rounding.
_SCALED_PARTS = "query", "key", "scores"
_BIASES = "first bias", "second bias"


def _matrices(x: TensorIr) -> tuple[int, Shape]:
    """Their count and their shape."""
    return math.prod(x.shape[:-2]), x.shape[-2:]


def _keeps_matrices(op: OpIr) -> bool:
    """Whether the op is a reshape that only regroups the axes before the last two."""
    return type(op) in _RESHAPES and same(_matrices(op.inputs[0]), _matrices(op.outputs[0]))


def _regrouped(x: Pattern) -> Pattern:
    return Op(_RESHAPES, x, when=_keeps_matrices) | x


def _scaled(x: Pattern, part: str) -> Pattern:
    """A kernel may apply the scale at another step, where a large one could overflow and a tiny one underflow."""
    return x * Number(f"{part} factor", 1e-4, 1) | x / Number(f"{part} divisor", 1, 1e4) | x


def _biased(x: Pattern, name: str) -> Pattern:
    return _regrouped(Tensor(f"after {name}", x + Tensor(name)) | x)


def _masked(x: Pattern) -> Pattern:
    fill = Number("fill", -math.inf, _LOWEST)
    chosen = Op(ops.WhereOpIr, Tensor("hidden"), fill, x) | Op(ops.WhereOpIr, Tensor("shown"), x, fill)
    return Tensor("after mask", chosen) | x


_PRODUCT = Tensor("product", _scaled(Tensor("query"), "query") @ _scaled(Tensor("key"), "key"))
_SCORES = _masked(functools.reduce(_biased, _BIASES, _regrouped(_scaled(_regrouped(_PRODUCT), "scores"))))
_SOFTMAX = Op(ops.SoftmaxOpIr, _regrouped(_SCORES), when=lambda op: op.dim == op.x.ndim - 1)
_WEIGHTS = Tensor("softmax", _SOFTMAX)
_GUARDED = Op(ops.WhereOpIr, Tensor("guard", Op(ops.IsnanOpIr, _WEIGHTS)), 0, _WEIGHTS)


def _attention(b: Builder, match: Match) -> TensorIr | None:
    if not _has_plain_shapes(match) or (match.flow.target.needs_gradients and _may_fill_a_row(match)):
        return None
    groups, flow = _batch_and_heads(match), match.flow
    query, key, value = (
        _with_groups(b, flow, x, groups) for x in (match["query"], _transposed(b, flow, match["key"]), match["value"])
    )
    mask, bias = _mask_and_bias(b, match, groups)
    scale = math.prod((match[f"{part} factor"] or 1) / (match[f"{part} divisor"] or 1) for part in _SCALED_PARTS)
    out = b(ops.AttentionOpIr, query, key, value, mask, bias, AttentionModuleOptions(scale=scale))
    if match["guard"]:  # It also zeroes the weights of a row that has a NaN among its scores.
        unweighted = b(ops.MatmulOpIr, b(ops.FullOpIr, (1, value.shape[2]), 0, value.dtype), value)
        out = b(ops.WhereOpIr, b(ops.IsnanOpIr, out), unweighted, out)
    return b.reshape(out, (*match["weights"].shape[:-1], value.shape[3]))


def _has_plain_shapes(match: Match) -> bool:
    """Whether the operands are matrices that fit at all sizes, and nothing is broadcast but biases and masks."""
    query, key, value, scores, weights = (match[name] for name in ("query", "key", "value", "product", "weights"))
    return (
        min(query.ndim, key.ndim, value.ndim, weights.ndim) >= 2
        and differ(query.shape[-1], 0)
        and same(query.shape[:-1], scores.shape[:-1])
        and same(key.shape, (*scores.shape[:-2], query.shape[-1], scores.shape[-1]))
        and same(value.shape[:-1], (*weights.shape[:-2], scores.shape[-1]))
        and same(_matrices(weights), _matrices(scores))
    )


def _may_fill_a_row(match: Match) -> bool:
    """Whether a row may have no key above the fill. That then becomes a bias, which lets gradients through."""
    if not (condition := match["hidden"] or match["shown"]):
        return False
    known = match.flow.constant(condition)
    return bool(_biases(match)) or known is None or not _in_each_row(known != bool(match["hidden"]))


def _biases(match: Match) -> dict[str, TensorIr]:
    return {name: match[name] for name in _BIASES if match[name] and not _is_zero(match.flow, match[name])}


def _batch_and_heads(match: Match) -> Shape:
    """A model that multiplies stacks of matrices has the two apart where it adds a mask, or makes its queries."""
    steps = [match[f"after {name}"] for name in ("mask", *reversed(_BIASES))]
    for x in (*steps, match["query"], _ungrouped(match.flow, match["query"])):
        if x and x.ndim == 4 and differ(x.shape[1], 0):
            return tuple(x.shape[:2])
    return math.prod(match["query"].shape[:-2]), 1


def _ungrouped(flow: Dataflow, x: TensorIr) -> TensorIr:
    while (op := flow.maker(x)) and _keeps_matrices(op):
        (x,) = op.inputs
    return x


def _with_groups(b: Builder, flow: Dataflow, x: TensorIr, groups: Shape) -> TensorIr:
    """To merge the batch with the heads takes a copy, so this starts from before that."""
    return x if same(x.shape[:-2], groups) else b.reshape(_ungrouped(flow, x), (*groups, *x.shape[-2:]))


def _transposed(b: Builder, flow: Dataflow, x: TensorIr) -> TensorIr:
    """``x`` with its last two axes swapped, in any grouping of the others. This undoes the model's own swap."""
    op, axes = flow.maker(source := _ungrouped(flow, x)), list(range(source.ndim))
    if type(op) is ops.PermuteOpIr:
        source, axes = op.x, list(op.dims)
    elif type(op) is ops.TransposeOpIr:
        source, axes[op.dim0], axes[op.dim1] = op.x, op.dim1, op.dim0
    axes[-2:] = axes[-1], axes[-2]
    return source if axes == sorted(axes) else b(ops.PermuteOpIr, source, axes)


def _mask_and_bias(b: Builder, match: Match, groups: Shape) -> tuple[TensorIr | None, TensorIr | None]:
    terms = _biases(match)
    placed = [_for_scores(b, term, match[f"after {name}"], groups) for name, term in terms.items()]
    mask, bias = None, functools.reduce(b.add, placed) if placed else None
    shows_a_key = len(terms) < 2 and all(_is_finite_in_each_row(match, term) for term in terms.values())
    if condition := match["hidden"] or match["shown"]:
        mask = _for_scores(b, condition, match["after mask"], groups)
        mask = mask if match["hidden"] else b(ops.LogicalNotOpIr, mask)
        if _may_fill_a_row(match):
            # The keys that were filled share the weight of a row in which no other is above them.
            bias = b(ops.WhereOpIr, mask, match["fill"], bias or b.number(0, match["query"]))
            mask = b(ops.LogicalAndOpIr, mask, b(ops.AnyOpIr, b(ops.GreaterOpIr, bias, match["fill"]), -1, True))
            shows_a_key = shows_a_key and match["fill"] > -math.inf
    if bias and not shows_a_key and not match["guard"]:  # The softmax of a row of -inf is NaN.
        bias = b(ops.WhereOpIr, b(ops.AllOpIr, b(ops.EqualOpIr, bias, -math.inf), -1, True), math.nan, bias)
    return mask, bias


def _for_scores(b: Builder, x: TensorIr, scores: TensorIr, groups: Shape) -> TensorIr:
    """``x``, which broadcasts to ``scores``, in a shape that broadcasts to them once they are in ``groups``."""
    matrix = (1, 1, *x.shape)[-2:]
    if same(math.prod(x.shape[:-2]), 1):
        return x if 1 <= x.ndim <= 4 else b.reshape(x, matrix)
    if same(scores.shape[:-2], groups):
        return x
    if not same(x.shape[:-2], scores.shape[:-2]):
        x = b(ops.ExpandOpIr, x, (*scores.shape[:-2], *matrix))
    return b.reshape(x, (*groups, *matrix))


def _is_zero(flow: Dataflow, bias: TensorIr) -> bool:
    return (known := flow.constant(bias)) is not None and not known.any()


def _is_finite_in_each_row(match: Match, bias: TensorIr) -> bool:
    if type(op := match.flow.maker(bias)) is ops.WhereOpIr:
        return all((number := match.number(one)) is not None and math.isfinite(number) for one in (op.lhs, op.rhs))
    return (known := match.flow.constant(bias)) is not None and _in_each_row(np.isfinite(known))


def _in_each_row(flags: Array) -> bool:
    return bool(np.atleast_1d(flags).any(-1).all())


SPELLINGS = (Spelling(_SOFTMAX, Tensor("weights", _regrouped(_GUARDED | _WEIGHTS)) @ Tensor("value"), _attention),)
