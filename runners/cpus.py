"""How many threads are worth starting."""

import math
import os

from ir import cgroups


def cpu_count() -> int:
    """The cores that this process may run on, or its CPU quota, rounded up, if that is less."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(min([cores, *map(math.ceil, cgroups.cpu_quotas())]), 1)
