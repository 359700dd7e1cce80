"""Gathers what is wrong with a model's nodes, so that one error can list it all."""

from ir import InvalidOpError, UnsupportedOpError
from ir.text import printable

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
        lines = []
        for why, repeated in self._places.items():
            places = list(dict.fromkeys(repeated))
            more = f" and {len(places) - _PLACES_SHOWN} more" if len(places) > _PLACES_SHOWN else ""
            lines.append(printable(f"  {why}, at {', '.join(places[:_PLACES_SHOWN])}{more}"))
        if lines:
            error = UnsupportedOpError if self._unsupported else InvalidOpError
            raise error("\n".join(["the model cannot be imported:", *lines]))
