"""A profile in the Chrome trace format: the ops end to end, within slices for their scopes."""

import json
from typing import TYPE_CHECKING, Any

from ir.text import printable
from router.tools.selection import scope_paths

if TYPE_CHECKING:
    from router.tools.profile import OpProfile, Profile

_TICK = 0.125  # Microseconds. Its multiples are exact as floats and as nanoseconds, so rounding never breaks a nesting.
_OPS, _REPLAY = 1, 2


def chrome_trace(profile: "Profile") -> bytes:
    events = [
        _event("M", "process_name", _OPS, args={"name": printable(f"opstream on {profile.runner}")}),
        _event("M", "thread_name", _OPS, args={"name": "op by op"}),
        _event("M", "thread_name", _REPLAY, args={"name": "optimised replay"}),
        _event("X", "replay", _REPLAY, cat="replay", ts=0.0, dur=_duration(profile.replay_seconds)),
    ]
    now = 0.0
    around: dict[str, dict[str, Any]] = {}
    for row in profile.ops:
        around = {path: around.get(path, {}) for path in scope_paths(row.scope)}
        duration = _duration(row.seconds)
        for path, event in around.items():
            if not event:
                name = path.rpartition("/")[2]
                event.update(_event("X", name, _OPS, cat="scope", ts=now, dur=0.0, args={"scope": printable(path)}))
                events.append(event)
            event["dur"] += duration
        events.append(_event("X", row.name, _OPS, cat="op", ts=now, dur=duration, args=_facts(row)))
        events.append(_event("C", "live", _OPS, ts=now, args={"bytes": row.live_bytes}))
        now += duration
    return json.dumps({"traceEvents": events, "displayTimeUnit": "ns"}, allow_nan=False).encode()


def _event(phase: str, name: str, track: int, **fields: Any) -> dict[str, Any]:
    return {"ph": phase, "name": printable(name), "pid": 1, "tid": track, **fields}


def _duration(seconds: float) -> float:
    return max(round(seconds * 1e6 / _TICK), 1) * _TICK


def _facts(row: "OpProfile") -> dict[str, Any]:
    return {
        "index": row.index,
        "runner": printable(row.runner),
        "source": printable(row.op.origin.place) if row.op.origin else "",
        "inputs": ", ".join(map(str, row.op.inputs)),
        "outputs": ", ".join(map(str, row.op.outputs)),
        "flops": row.flops,
        "flops_per_second": row.flops_per_second,
        "output_bytes": row.output_bytes,
    }
