"""Where an op came from."""

from fnmatch import fnmatchcase

import attrs


@attrs.frozen(cache_hash=True)
class Origin:
    """A line of the user's program, and the path of the scopes around it, such as ``"layer1/block0"``.

    ``file`` is a bare file name, so that a stream is the same wherever its program is, and reveals no paths.
    Origins are equal if they are the same place, so ``==`` ignores ``backward`` and ``step``.

    Attributes:
        backward: Whether the op is part of a backward pass. The line and scope are then those of its forward op.
        step: In a recording of PyTorch, the step of training or decoding, counted from 1. Elsewhere it is 0.
    """

    file: str
    line: int
    scope: str = ""
    backward: bool = attrs.field(default=False, eq=False)
    step: int = attrs.field(default=0, eq=False)

    @property
    def place(self) -> str:
        """``file:line``, or nothing where the source is not known."""
        return f"{self.file}:{self.line}" if self.file else ""

    def in_scope(self, glob: str) -> bool:
        """Whether ``glob`` matches this scope, or one that encloses it."""
        return fnmatchcase(self.scope, glob) or fnmatchcase(self.scope, f"{glob}/*")

    def __str__(self) -> str:
        marks = ", ".join(["backward"] * self.backward + [f"step {self.step}"] * bool(self.step))
        return "  ".join(filter(None, [self.scope, self.place, marks and f"({marks})"]))


def within(origin: Origin, scope: str) -> Origin:
    """``origin``, with ``scope`` inside its own."""
    return attrs.evolve(origin, scope=f"{origin.scope}/{scope}".lstrip("/"))
