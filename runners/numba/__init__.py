"""The compiled runner. Importing a family's module adds its lowerings to the table."""

from ir.extras import require
from ir.families import import_families

require("numba")

from runners.numba.runner import NumbaRunner  # noqa: E402

import_families(__name__)

__all__ = ["NumbaRunner"]
