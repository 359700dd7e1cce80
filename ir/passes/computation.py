"""What a pass works on, and what it may ask about the runner that it works for."""

from collections.abc import Callable, Container, Hashable, Sequence
from typing import Any

import attrs

from ir.dtype import Array
from ir.op import OpIr


class Target:
    """A runner, as passes see it. These defaults are for a graph that is bound for no runner in particular."""

    needs_gradients = False
    """Whether the ops may yet be differentiated, so that a pass must keep their gradients as well as their values."""

    def takes(self, op: OpIr) -> bool:
        return True

    def is_built_in(self, op: OpIr) -> bool:
        """Whether a built-in kernel runs ``op``. A user's kernel must get the ops and weights that were recorded."""
        return False

    def evaluate(self, op: OpIr, inputs: Sequence[Any]) -> Sequence[Any] | None:
        """The outputs of an op on constants, or None if they cannot be computed."""
        return None

    def peek(self, constant: Any) -> Array | None:
        """A constant's elements, or None if they cannot be relied on."""
        return None

    def transform(self, function: Callable[..., Array], constants: Sequence[Any], **options: Hashable) -> Any:
        """A new constant, which ``function`` computes from others as NumPy arrays."""
        return function(*constants, **options)

    def pack(self, op: OpIr, constants: dict[int, Any]) -> OpIr:
        """``op``, with its constant operands put in the layout that its kernel reads fastest."""
        return op

    def is_fusible(self, op: OpIr) -> bool:
        """Whether an elementwise op can share a loop with its neighbours."""
        return False

    def takes_epilogue(self, op: OpIr) -> bool:
        """Whether fusible ops can be applied to the results of this op, such as a convolution, as it makes them."""
        return False

    def compiles(self, op: OpIr, constants: Container[int]) -> bool:
        """Whether ``op`` can be the first of some that are fused, given the handles of the constants."""
        return False


@attrs.frozen
class Computation:
    """A pass returns other ``ops`` that give the same ``outputs``. It may add ``constants``, or remove unread ones."""

    ops: Sequence[OpIr]
    outputs: Sequence[int]
    constants: dict[int, Any]
    target: Target
