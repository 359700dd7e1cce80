"""Gathers what is wrong with a model's nodes, so that one error can list it all."""

from ir import InvalidOpError, UnsupportedOpError
from ir.text import printable
from router.listing import abridged

_PLACES_SHOWN = 5


class Problems:
    def __init__(self) -> None:
        self._places: dict[str, list[str]] = {}
        self._unsupported = False

    def add(self, why: str, place: str, *, unsupported: bool = True) -> None:
        self._places.setdefault(why, []).append(place)
        self._unsupported |= unsupported

    def check(self) -> None:
        """Raises if there are any: ``InvalidOpError`` if each is a node with invalid operands."""
        lines = [
            printable(f"  {why}, at {abridged(dict.fromkeys(places), _PLACES_SHOWN, counted=True)}")
            for why, places in self._places.items()
        ]
        if lines:
            error = UnsupportedOpError if self._unsupported else InvalidOpError
            raise error("\n".join(["the model cannot be imported:", *lines]))
