"""Tells the user what runs in PyTorch, and not on the runner."""

import warnings

import attrs

from ir import UnsupportedOpError
from router.errors import CaptureError
from router.importers.torch.lowering import Refused, report

_ADVICE = 'options={"strict": True} makes this an error'

warned: set[tuple[str, str]] = set()
"""Each subject, with the line that it was at. Another size or another layer of the same class does not warn again."""


@attrs.frozen
class Fallback:
    strict: bool

    def ops(self, refused: Refused) -> None:
        if refused and self.strict:
            raise UnsupportedOpError("\n  ".join(["these ops would have to run in PyTorch:", *report(refused)]))
        for name in dict.fromkeys(name for name, _ in refused):
            own = {key: origins for key, origins in refused.items() if key[0] == name}
            places = {(name, origin.place) for origins in own.values() for origin in origins}
            _warn(f"opstream runs an op in PyTorch: {'; '.join(report(own))}. {_ADVICE}", places)

    def subgraph(self, reason: str, place: str) -> None:
        subject = f"the compiled code{f' at {place}' if place else ''} {reason}"
        if self.strict:
            raise CaptureError(f"{subject}, so it would have to run in PyTorch")
        _warn(f"{subject}, so opstream runs it in PyTorch. {_ADVICE}", {(reason, place)})


def _warn(message: str, places: set[tuple[str, str]]) -> None:
    if not places <= warned:
        warnings.warn(message, stacklevel=2)
        warned.update(places)
