"""The default runner. Importing a family's module adds its kernels to the table."""

from runners.numpy import (  # noqa: F401
    activation,
    arithmetic,
    attention,
    conv,
    conv_transpose,
    creation,
    deform_conv,
    embedding,
    fft,
    indexing,
    interpolate,
    linear,
    logic,
    norm,
    pool,
    random,
    reduction,
    shape,
    training,
)
from runners.numpy.runner import NumpyRunner

__all__ = ["NumpyRunner"]
