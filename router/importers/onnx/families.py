"""Fills the table of rules: importing a family of ops registers its rules."""

from router.importers.onnx import (  # noqa: F401
    activation,
    arithmetic,
    attention,
    control,
    conv,
    creation,
    fft,
    grid_sample,
    indexing,
    interpolate,
    linear,
    logic,
    norm,
    pool,
    quantization,
    recurrent,
    reduction,
    sequence,
    shape,
)
from router.importers.onnx.table import RULES

__all__ = ["RULES"]
