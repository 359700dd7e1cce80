"""Memory limits: parsing sizes, and the default limit."""

import os
import re
import sys

from ir import cgroups
from ir.errors import InvalidOpError

NO_LIMIT = 1 << 62


class DefaultLimit(int):
    """The host's limit, in bytes, where the user has set none. A device's own memory takes its place."""


def parse_size(text: str | float) -> int:
    """Bytes, from a number or from text such as 512M or 1.5GiB. The units are powers of 1024."""
    count: float = 0
    if isinstance(text, int | float):
        count = text
    elif match := re.fullmatch(r"\s*(\d{1,18}(?:\.\d+)?)\s*(?:([kmgt])i?)?b?\s*", str(text).lower()):
        count = float(match[1]) * 1024 ** " kmgt".index(match[2] or " ")
    if isinstance(text, bool) or not count >= 1:
        raise InvalidOpError(f"{text!r} is not a size above 0, such as 512M or 8G")
    return int(min(count, NO_LIMIT))


def default_memory() -> int:
    """Half of this machine's memory, or of what this process or its control group may have if that is less."""
    if sys.platform == "win32":
        return 4 << 30
    import resource

    sizes = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), *cgroups.memory_limits()]
    if (address_space := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        sizes.append(address_space)
    return min(sizes) // 2
