"""Where an op came from."""

from fnmatch import fnmatchcase

import attrs


@attrs.frozen(cache_hash=True)
class Origin:
    """A line of the user's program, and the path of the scopes around it, such as ``"layer1/block0"``.

    ``file`` is a bare file name, so that a stream is the same wherever its program is, and reveals no paths.
    """

    file: str
    line: int
    scope: str = ""

    @property
    def place(self) -> str:
        """``file:line``, or nothing where the source is not known."""
        return f"{self.file}:{self.line}" if self.file else ""

    def in_scope(self, glob: str) -> bool:
        """Whether ``glob`` matches this scope, or one that encloses it."""
        return fnmatchcase(self.scope, glob) or fnmatchcase(self.scope, f"{glob}/*")

    def __str__(self) -> str:
        return f"{self.scope}  {self.place}".strip()
