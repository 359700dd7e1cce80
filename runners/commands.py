"""What a client sends to its runner: ops, and the few commands around them."""

from collections.abc import Collection, Iterator, Sequence
from typing import TypeAlias

import attrs

from ir import Graph, OpIr, TensorIr
from ir.template import Binding
from runners.device_array import AnyArray
from runners.errors import Failure


@attrs.frozen(eq=False)
class Upload:
    """Gives a handle its value. ``array`` never changes afterwards, so a runner may keep it without a copy."""

    tensor: TensorIr
    array: AnyArray
    inputs = ()

    @property
    def outputs(self) -> tuple[TensorIr, ...]:
        return (self.tensor,)

    def __str__(self) -> str:
        return f"the upload of {self.tensor}"


@attrs.frozen(eq=False)
class Define:
    """Prepares ``graph`` under ``key``.

    The graph has no constants of its own: its first inputs are bound to the values of ``inputs`` at each run. So
    weights reach a runner as any tensor does, and graphs can share them.

    One size of a graph with named sizes comes as a ``Binding``. Its ops are made only if ``graph`` is asked for, and
    all the bindings of a template have the same ``inputs``.
    """

    key: int
    source: Graph | Binding
    inputs: tuple[TensorIr, ...]
    outputs = ()

    @property
    def graph(self) -> Graph:
        return self.source.graph if isinstance(self.source, Binding) else self.source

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


@attrs.frozen(eq=False)
class Fail:
    """Marks handles as failed, for a failure that arose before their commands reached the runner."""

    outputs: tuple[TensorIr, ...]
    failure: Failure
    inputs = ()


Command: TypeAlias = OpIr | Upload | Define | Run | Forget | Fail


@attrs.define(eq=False, slots=False)
class Batch:
    """Commands in order, and the handles that nothing will use after them.

    Attributes:
        taken: Set by a session as it stores the batch, with no call in between at which Ctrl-C could strike. Until
            then, the batch is the caller's to submit again.
    """

    commands: Sequence[Command]
    dropped: Collection[int] = ()
    taken: bool = attrs.field(default=False, init=False)
    _upload_bytes: int | None = attrs.field(default=None, init=False)

    @property
    def upload_bytes(self) -> int:
        # Python 3.11's cached_property has one lock for all instances, which a forked child could find taken.
        if self._upload_bytes is None:
            self._upload_bytes = sum([command.array.nbytes for command in self.commands if type(command) is Upload])
        return self._upload_bytes

    def needed(self, unneeded: set[int]) -> Iterator[tuple[Command, list[int], list[int], list[int]]]:
        """The commands from last to first, without those whose results are all dropped unread.

        Args:
            unneeded: The dropped handles, in a set of the caller's. Those that no command touches are left in it.

        Yields:
            A command, and the ids of its inputs, of its outputs, and of the handles to free after it.
        """
        for command in reversed(self.commands):
            # Plain loops, because this runs for every live op and a comprehension costs a call.
            sources, targets, frees = [], [], []
            for tensor in command.outputs:
                targets.append(tensor.id)
                if tensor.id in unneeded:
                    frees.append(tensor.id)
            if frees and len(frees) == len(targets):
                continue
            for tensor in command.inputs:
                sources.append(tensor.id)
                if tensor.id in unneeded:
                    unneeded.remove(tensor.id)
                    frees.append(tensor.id)
            yield command, sources, targets, frees
