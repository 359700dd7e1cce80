"""The default runner. Importing a family's module adds its kernels to the table."""

from runners.numpy import activation, arithmetic, conv, creation, linear, logic, norm, pool, reduction, shape  # noqa: F401
from runners.numpy.runner import NumpyRunner

__all__ = ["NumpyRunner"]
