"""The limits that Linux's control groups, of version 1 or 2, put on this process.

Containers, systemd and Slurm set them, on the process's own group or on any group above it.
"""

import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_PROCESS = Path("/proc/self")


def memory_limits() -> Iterator[int]:
    """Each limit on memory, in bytes."""
    for group in _groups("memory"):
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            if (limit := _read(group / name).strip()).isdecimal():
                yield int(limit)
        # Version 1 also reports the limit of parent groups that are not mounted.
        yield from map(int, re.findall(r"^hierarchical_memory_limit (\d+)$", _read(group / "memory.stat"), re.M))


def cpu_quotas() -> Iterator[float]:
    """Each limit on processor time, in cores."""
    for group in _groups("cpu"):
        text = _read(group / "cpu.max") or _read(group / "cpu.cfs_quota_us") + _read(group / "cpu.cfs_period_us")
        if match := re.fullmatch(r"(\d+)\s([1-9]\d*)\s*", text):
            yield int(match[1]) / int(match[2])


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's group and of those above it, in each hierarchy that may have the controller."""
    for controllers, group in re.findall(r"^\d+:([^:\n]*):(.*)$", _read(_PROCESS / "cgroup"), re.M):
        wanted = controller if controllers else "cgroup2"  # Version 2 has one hierarchy, and names no controllers.
        if controllers and controller not in controllers.split(","):
            continue
        for root, folder, options in _mounts(_PROCESS):
            if wanted in options and PurePosixPath(group).is_relative_to(root):
                inside = PurePosixPath(group).relative_to(root)
                if ".." not in inside.parts:
                    yield from (Path(folder, level) for level in (inside, *inside.parents))


@functools.cache
def _mounts(process: Path) -> list[tuple[str, str, list[str]]]:
    """For each mounted hierarchy: the group at its top, its folder, and its file system's type and options."""
    found = re.findall(r"^(?:\S+ ){3}(\S+) (\S+) .* - (cgroup2?) \S* (\S+)$", _read(process / "mountinfo"), re.M)
    return [(_unescaped(root), _unescaped(folder), [kind, *rest.split(",")]) for root, folder, kind, rest in found]


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path)


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
