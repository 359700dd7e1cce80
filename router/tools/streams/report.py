"""What a comparison of two streams found, and how it prints."""

from collections.abc import Sequence

import attrs

from ir import Graph, OpIr


@attrs.frozen
class Row:
    """A step: the ops of each stream that lead from tensors that both have to one more that both have.

    Attributes:
        scope: The module path of the step, as the first stream spells it.
        a: The op of the first stream that ends the step. ``a_index`` is its position in ``graph.ops``.
        b: That of the second stream.
        error_in: The largest relative difference between the tensors that the two sides read.
        error_out: The relative difference between their results.
        limit: The ``error_out`` that the inputs and rounding explain.
        blamed: Whether the step makes error of its own.
    """

    scope: str
    a: OpIr
    b: OpIr
    a_index: int
    b_index: int
    error_in: float
    error_out: float
    limit: float
    blamed: bool


@attrs.frozen(repr=False)
class StreamComparison:
    """What ``compare_streams`` found. It prints as a report.

    Attributes:
        rows: The steps, in the order of the ops of ``a``.
        description: What was compared, and with what tolerance.
    """

    a: Graph
    b: Graph
    rows: Sequence[Row]
    description: str

    @property
    def ok(self) -> bool:
        return self.first is None

    @property
    def first(self) -> Row | None:
        return next((row for row in self.rows if row.blamed), None)

    def __repr__(self) -> str:
        return self.description
