"""What a client sends to its runner: ops, and the few commands around them."""

from collections.abc import Collection, Sequence
from typing import TypeAlias

import attrs

from ir import Graph, OpIr, TensorIr
from ir.dtype import Array


@attrs.frozen(eq=False)
class Upload:
    """Gives a handle its value. Nobody changes ``array`` afterwards, so a runner may keep it without a copy."""

    tensor: TensorIr
    array: Array
    inputs = ()

    @property
    def outputs(self) -> tuple[TensorIr, ...]:
        return (self.tensor,)

    def __str__(self) -> str:
        return f"the upload of {self.tensor}"


@attrs.frozen(eq=False)
class Define:
    """Prepares ``graph`` under ``key``.

    The graph has no constants of its own: its first inputs are bound for good to the values of ``inputs``. So weights
    reach a runner as any tensor does, and graphs can share them.
    """

    key: int
    graph: Graph
    inputs: tuple[TensorIr, ...]
    outputs = ()

    def __str__(self) -> str:
        return "preparing a graph"


@attrs.frozen(eq=False)
class Run:
    """Replays the graph under ``key``. ``inputs`` are for those of its inputs that are not bound."""

    key: int
    inputs: tuple[TensorIr, ...]
    outputs: tuple[TensorIr, ...]

    def __str__(self) -> str:
        return "a replay"


@attrs.frozen(eq=False)
class Forget:
    """Frees what was prepared under ``key``."""

    key: int
    inputs = ()
    outputs = ()


Command: TypeAlias = OpIr | Upload | Define | Run | Forget


@attrs.frozen(eq=False)
class Batch:
    """Commands in order, and the handles that nothing will use after them."""

    commands: Sequence[Command]
    dropped: Collection[int] = ()

    def schedule(self) -> tuple[list[tuple[Command, list[int], list[int], list[int]]], set[int]]:
        """Leaves out commands whose results are all dropped unread, and finds where each dropped handle is last used.

        Returns:
            For each remaining command, the ids of its inputs, of its outputs, and of the handles to free after it.
            Then the dropped handles that none of them touches.
        """
        unneeded, scheduled = set(self.dropped), []
        for command in reversed(self.commands):
            # Plain loops, because this runs for every live op and a comprehension costs a call.
            sources, targets, frees = [], [], []
            for tensor in command.outputs:
                targets.append(tensor.id)
            if targets and unneeded.issuperset(targets):
                continue
            for tensor in command.inputs:
                sources.append(tensor.id)
            for handle in sources + targets:
                if handle in unneeded:
                    unneeded.remove(handle)
                    frees.append(handle)
            scheduled.append((command, sources, targets, frees))
        scheduled.reverse()
        return scheduled, unneeded
