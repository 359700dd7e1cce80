"""Finds, for the ops of one stream, those of another that play the same part."""

import collections
import itertools
from collections.abc import Hashable, Iterator

from ir import OpIr
from router.tools.alignment import Features, align
from router.tools.matching import is_numbered
from router.tools.recorded import reads_of
from router.tools.selection import origin_of
from router.tools.streams.stream import Stream, name_of, settings_of

_WEIGHTS = (4, 6, 3, 3, 3, 2, 2, 2, 1)  # For the features that ``_features`` lists.

_KINDS = {
    "linear": "matmul",
    **{f"adaptive_avg_pool{rank}d": "mean" for rank in (1, 2, 3)},
    **dict.fromkeys(["gelu", "leaky_relu", "silu"], "relu"),
}
"""Ops that may stand in each other's place: in another spelling of a model, or by mistake."""


def counterparts(a: Stream, b: Stream) -> Iterator[tuple[int, int]]:
    """The positions of the pairs of computing ops, in the order of ``b``.

    Ops that do the same to corresponding tensors are a pair wherever they are, since an optimiser may go through its
    parameters in either of two orders. The rest are paired by sequence alignment.
    """
    aligned = {b.computing[j]: a.computing[i] for i, j in align(_features(a), _features(b), _WEIGHTS)}
    numbers: dict[Hashable, int] = {}  # Value numbering: ops of ``a`` that compute the same get one number.
    old: dict[int, int] = {}
    new: dict[int, int] = {}
    unused: dict[int, dict[int, None]] = collections.defaultdict(dict)
    for i in a.computing:
        old[i] = numbers.setdefault(_expression(a, i, old), len(numbers))
        unused[old[i]][i] = None
    for j in b.computing:
        proposed = aligned.get(j, -1)
        equals = unused[numbers.get(_expression(b, j, new), -1)]
        i = proposed if proposed in equals else next(iter(equals), proposed)
        if i in unused[old.get(i, -1)]:
            del unused[old[i]][i]
            new[j] = old[i]
            yield i, j


def _expression(stream: Stream, index: int, numbers: dict[int, int]) -> Hashable:
    """The op with the numbers of its operands' ops, or the names of those that are data."""
    op = stream.ops[index]
    operands: list[Hashable] = []
    for base in (stream.view(tensor).base for tensor in reads_of(op)):
        if (name := stream.names.get(base.id)) is None:
            producer = stream.producers[base.id]
            operands.append((numbers.get(producer), stream.ops[producer].outputs.index(base)))
        else:
            operands.append(None if is_numbered(name) else name)
    sizes = tuple(out.size for out in op.outputs)
    return op.name, repr(settings_of(op)), tuple(operands), sizes, origin_of(op).step, origin_of(op).scope


def _features(stream: Stream) -> list[Features]:
    """For each op that computes: its kind and size, its weights, its place, its neighbours and its options."""
    found: list[Features] = []
    for index in stream.computing:
        op = stream.ops[index]
        origin, bases = origin_of(op), [stream.view(tensor).base for tensor in reads_of(op)]
        names = [stream.names.get(base.id, "") for base in bases]
        readers = itertools.chain.from_iterable(stream.readers[out.id] for out in op.outputs)
        found.append(
            (
                (_kind(op), op.outputs[0].size if op.outputs else 0),
                stream.fingerprint(op),
                tuple(name for name in names if name and not is_numbered(name)),
                (max(origin.step, 1), origin.backward),
                origin.scope,
                origin.place,
                tuple((_kind(stream.producer(base)), base.size) for base in bases),
                frozenset(_kind(stream.ops[reader]) for reader in readers),
                repr(settings_of(op)),
            )
        )
    return found


def _kind(op: OpIr | None) -> str:
    return "data" if op is None else _KINDS.get(op.name, name_of(op).removesuffix("_with_indices"))
