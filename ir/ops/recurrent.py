"""Recurrent layers."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple, Self

import attrs

from ir.dim import surely
from ir.ops import check
from ir.ops.stepwise import Stepwise
from ir.schema import Default, OptionalOutput, Output
from ir.tensor import NewHandle, TensorIr


class Cell(NamedTuple):
    """A kind of cell: how many gates it has, and its usual activations."""

    gates: int
    activations: tuple[str, ...]


CELLS = {"rnn": Cell(1, ("tanh",)), "gru": Cell(3, ("sigmoid", "tanh")), "lstm": Cell(4, ("sigmoid", "tanh", "tanh"))}
ACTIVATIONS = ("relu", "sigmoid", "tanh")


@attrs.frozen
class RecurrentOpIr(Stepwise):
    """One layer and direction of an RNN, a GRU or an LSTM over ``[steps, batch, features]``."""

    x: TensorIr
    weight: TensorIr
    hidden_weight: TensorIr
    bias: TensorIr | None
    hidden_bias: TensorIr | None
    hidden: TensorIr | None
    memory: TensorIr | None
    lengths: TensorIr | None
    peepholes: TensorIr | None
    projection: TensorIr | None
    cell: str
    reverse: Annotated[bool, Default(False)]
    activations: Annotated[tuple[str, ...] | None, Default(None)]
    reset_first: Annotated[bool, Default(False)]
    out: Output
    last_hidden: Output
    last_memory: OptionalOutput

    @classmethod
    def create(
        cls,
        x: TensorIr,
        weight: TensorIr,
        hidden_weight: TensorIr,
        bias: TensorIr | None,
        hidden_bias: TensorIr | None,
        hidden: TensorIr | None,
        memory: TensorIr | None,
        lengths: TensorIr | None,
        peepholes: TensorIr | None,
        projection: TensorIr | None,
        cell: str,
        reverse: bool,
        activations: Sequence[str] | None,
        reset_first: bool,
        new: NewHandle,
    ) -> Self:
        dtype = check.dtypes(cls, check.FLOATS, x=x, weight=weight, hidden_weight=hidden_weight)
        cell = check.choice(cls, "cell", cell, CELLS)
        for name, tensor in (("memory", memory), ("peepholes", peepholes), ("projection", projection)):
            if tensor is not None and cell != "lstm":
                raise cls.invalid(f"only an lstm takes {name}, but cell is {cell!r}")
        if (reset_first := check.flag(cls, "reset_first", reset_first)) and cell != "gru":
            raise cls.invalid(f"only a gru takes reset_first, but cell is {cell!r}")

        check.rank(cls, "x", x, 3, "[steps, batch, features]")
        check.rank(cls, "hidden_weight", hidden_weight, 2, "[hidden, gates * units]")
        (steps, batch, features), size = x.shape, hidden_weight.shape[0]
        units = size
        if projection is not None:
            check.dtypes(cls, check.FLOATS, projection=projection)
            check.rank(cls, "projection", projection, 2, "[units, hidden]")
            check.exactly(cls, "projection", projection, dtype, (units := projection.shape[0], size))
        if surely(size == 0) or surely(units == 0):
            raise cls.invalid(f"hidden_weight {hidden_weight} has no units")
        width = CELLS[cell].gates * units
        check.exactly(cls, "hidden_weight", hidden_weight, dtype, (size, width))
        check.exactly(cls, "weight", weight, dtype, (features, width))
        check.optional(cls, "bias", bias, dtype, (width,))
        check.optional(cls, "hidden_bias", hidden_bias, dtype, (width,))
        check.optional(cls, "hidden", hidden, dtype, (batch, size))
        check.optional(cls, "memory", memory, dtype, (batch, units))
        check.optional(cls, "peepholes", peepholes, dtype, (3, units))
        if lengths is not None:
            check.exactly(cls, "lengths", lengths, check.dtypes(cls, check.INTEGERS, lengths=lengths), (batch,))

        operands = x, weight, hidden_weight, bias, hidden_bias, hidden, memory, lengths, peepholes, projection
        options = cell, check.flag(cls, "reverse", reverse), cls._activations(cell, activations), reset_first
        out = TensorIr(new(), check.shape(cls, (steps, batch, size)), dtype)
        last_hidden = TensorIr(new(), (batch, size), dtype)
        last_memory = TensorIr(new(), (batch, units), dtype) if cell == "lstm" else None
        return cls(*operands, *options, out, last_hidden, last_memory)

    @classmethod
    def _activations(cls, cell: str, given: Sequence[str] | None) -> tuple[str, ...] | None:
        """None stands for the usual ones."""
        if given is None:
            return None
        usual = CELLS[cell].activations
        if not isinstance(given, list | tuple) or len(given) != len(usual):
            raise cls.invalid(f"activations must be {len(usual)} names for the cell {cell!r}, not {given!r}")
        names = tuple(check.choice(cls, "an activation", name, ACTIVATIONS) for name in given)
        return None if names == usual else names

    @property
    def activation_names(self) -> tuple[str, ...]:
        return self.activations or CELLS[self.cell].activations

    @property
    def units(self) -> int:
        """The width of one gate."""
        return (self.projection or self.hidden_weight).shape[0]

    @property
    def flops(self) -> int:
        weights = self.weight.size + self.hidden_weight.size + (self.projection.size if self.projection else 0)
        return 2 * self.x.shape[0] * self.x.shape[1] * weights

    def _intermediate_size(self) -> int:
        return (self.x.shape[0] + 1) * self.x.shape[1] * self.weight.shape[1]
