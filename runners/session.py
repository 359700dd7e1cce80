"""One client's tensors and graphs on a runner."""

import abc
import time
from collections.abc import Collection

import attrs

from ir import OpIr, TensorIr
from ir.dtype import Array
from runners.commands import Batch, Run
from runners.device_array import AnyArray


@attrs.frozen
class Usage:
    """What a session has done, and what it holds under handles."""

    ops_executed: int = 0
    stored_tensors: int = 0
    stored_bytes: int = 0
    moved_bytes: int = 0


class Session(abc.ABC):
    """Keeps values under a client's handles. It is used by one thread at a time."""

    batch_size = 1024
    """How many commands a client should gather before it submits them."""

    @abc.abstractmethod
    def submit(self, batch: Batch, *, more: bool = False) -> None:
        """Marks the batch as taken, and runs it or starts to. A kernel's failure is stored, and is not raised.

        Args:
            more: A read or a sync follows at once, so the batch may wait and travel with that.
        """

    @abc.abstractmethod
    def read(self, tensor: TensorIr) -> Array:
        """The value, or its failure raised. The array is read-only unless it is the caller's alone."""

    def export(self, tensor: TensorIr) -> AnyArray:
        """As ``read``, but a value that is on a device stays there."""
        return self.read(tensor)

    @abc.abstractmethod
    def sync(self) -> None:
        """Waits for all that was submitted, then raises the first failure that no read has raised."""

    def time(self, command: OpIr | Run) -> float:
        """Runs one command by itself, and gives the seconds that it took. It may raise failures, as ``sync`` does.

        This clock is outside the session. One that can do so reads a clock nearer to the work.
        """
        try:
            self.sync()
        finally:  # As with ``submit``, the command is taken whatever has failed before it.
            start = time.perf_counter()
            self.submit(Batch([command]), more=True)
        self.sync()
        return time.perf_counter() - start

    def failed_graphs(self, keys: Collection[int]) -> set[int]:
        """Those of ``keys`` whose graphs could not be prepared, or lack a constant. They fail until defined anew."""
        return set()

    @abc.abstractmethod
    def usage(self) -> Usage: ...

    @abc.abstractmethod
    def close(self) -> None:
        """Frees all that the session holds."""


class SessionWrapper(Session):
    """Passes on to ``inner`` whatever a subclass does not override. ``time`` goes through its own ``submit``."""

    def __init__(self, inner: Session) -> None:
        self.inner = inner
        self.batch_size = inner.batch_size

    def submit(self, batch: Batch, *, more: bool = False) -> None:
        self.inner.submit(batch, more=more)

    def read(self, tensor: TensorIr) -> Array:
        return self.inner.read(tensor)

    def export(self, tensor: TensorIr) -> AnyArray:
        return self.inner.export(tensor)

    def sync(self) -> None:
        self.inner.sync()

    def failed_graphs(self, keys: Collection[int]) -> set[int]:
        return self.inner.failed_graphs(keys)

    def usage(self) -> Usage:
        return self.inner.usage()

    def close(self) -> None:
        self.inner.close()
