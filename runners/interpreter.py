"""The one loop that runs kernels, for live ops and prepared graphs, on every table of kernels."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import attrs

from runners.errors import Failure
from runners.gate import current

Values: TypeAlias = dict[int, Any]
Failures: TypeAlias = dict[int, Failure]
Step: TypeAlias = tuple[Callable[..., Any], Sequence[int], Sequence[int], Sequence[int], Any]
"""A function, the handles that it takes, those that it gives, those to free after it, and the op to blame.

The function returns a value if there is one handle to give, and else a sequence of them.
"""


@attrs.frozen
class Shortcut:
    """A function that does the work of some steps at once. If it cannot, they run, so that each fails on its own."""

    call: Callable[..., Any]
    steps: Sequence[Step]

    def __call__(self, *values: Any) -> Any:
        return self.call(*values)


def interpret(steps: Iterable[Step], values: Values, failures: Failures) -> None:
    """Runs ``steps`` on ``values``. What a failed step would have made goes in ``failures``, and the rest carry on."""
    fetch = values.__getitem__
    for call, sources, targets, frees, op in steps if current.gate is None else current.gate.admitted(steps):
        try:
            if len(targets) == 1:
                values[targets[0]] = call(*map(fetch, sources))
            elif targets:
                values.update(zip(targets, call(*map(fetch, sources)), strict=True))
            else:
                call(*map(fetch, sources))
        except Exception as error:
            if type(call) is Shortcut:
                interpret(call.steps, values, failures)
            else:
                inherited = next((failures[source] for source in sources if source in failures), None)
                failures.update(dict.fromkeys(targets, inherited or Failure.of(op, error)))
        for handle in frees:
            values.pop(handle, None)
