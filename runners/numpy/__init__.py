"""The default runner. Importing a family's module adds its kernels to the table."""

from ir.families import import_families
from runners.numpy.runner import NumpyRunner

import_families(__name__)

__all__ = ["NumpyRunner"]
