"""Sorting by topk, and running products and extremes in a logarithmic number of steps."""

from ir import ops
from ir.builder import Builder
from ir.decompose.table import decomposition
from ir.dim import MAX_SIZE, bounds
from ir.dtype import DType
from ir.op import OpIr
from ir.ops.sorting import RunningExtremum
from ir.tensor import TensorIr


def _numbers(b: Builder, x: TensorIr) -> TensorIr:
    return b.cast(x, DType.I32) if x.dtype is DType.BOOL else x


@decomposition(ops.SortOpIr)
def sort(b: Builder, op: ops.SortOpIr) -> tuple[TensorIr, ...]:
    return b.many(ops.TopkOpIr, _numbers(b, op.x), op.x.shape[op.dim], op.dim, op.descending)


@decomposition(ops.ArgsortOpIr)
def argsort(b: Builder, op: ops.ArgsortOpIr) -> TensorIr:
    return b.many(ops.SortOpIr, op.x, op.dim, op.descending)[1]


def _scan(b: Builder, combine: type[OpIr], x: TensorIr, dim: int) -> TensorIr:
    """Combines each element with all before it. Each step doubles the number that it has taken in."""
    longest = min(bounds(x.shape[dim])[1], MAX_SIZE)
    for reach in (1 << power for power in range(max(longest - 1, 0).bit_length())):
        cuts = (0, reach), (reach, None), (0, -reach)
        done, later, earlier = (b(ops.SliceOpIr, x, dim, start, end, 1) for start, end in cuts)
        x = b.reshape(b(ops.ConcatOpIr, [done, b(combine, earlier, later)], dim), x.shape)
    return x


@decomposition(ops.CumprodOpIr)
def cumprod(b: Builder, op: ops.CumprodOpIr) -> TensorIr:
    """In f64, since a product of some elements may overflow where the running one does not."""
    return _scan(b, ops.MulOpIr, b.cast(op.x, DType.F64 if op.x.dtype.is_float else DType.I64), op.dim)


@decomposition(RunningExtremum)
def running_extremum(b: Builder, op: RunningExtremum) -> tuple[TensorIr, TensorIr]:
    x, size = _numbers(b, op.x), op.x.shape[op.dim]
    extremes = _scan(b, ops.MaximumOpIr if isinstance(op, ops.CummaxOpIr) else ops.MinimumOpIr, x, op.dim)
    leads = b(ops.LogicalOrOpIr, b(ops.EqualOpIr, x, extremes), b(ops.NotEqualOpIr, x, x))
    positions = b.reshape(b.arange(size), (size,) + (1,) * (x.ndim - op.dim - 1))
    indices = _scan(b, ops.MaximumOpIr, b(ops.WhereOpIr, leads, positions, 0), op.dim)
    return b(ops.GatherOpIr, op.x, indices, op.dim), indices
