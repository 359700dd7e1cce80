"""The compiled runner. Importing a family's module adds its lowerings to the table."""

from ir.extras import require

require("numba")

from runners.numba import (  # noqa: E402, F401
    attention,
    conv,
    deform_conv,
    fft,
    indexing,
    interpolate,
    linear,
    norm,
    pool,
    quantization,
    reduction,
    shape,
)
from runners.numba.runner import NumbaRunner  # noqa: E402

__all__ = ["NumbaRunner"]
