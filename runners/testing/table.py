"""The rows of all families."""

from importlib import import_module

from runners.testing.row import Row

_FAMILIES = (
    *("linear", "conv", "conv_transpose", "pool", "interpolate", "deform_conv", "attention", "fft", "embedding"),
    *("recurrent", "grid_sample", "norm", "arithmetic", "trigonometry", "logic", "bitwise", "reduction", "sorting"),
    *("activation", "training", "ctc", "shape", "indexing", "selection", "creation", "random"),
    "quantization",
)

ROWS: dict[str, Row] = {row.name: row for name in _FAMILIES for row in import_module(f"runners.testing.{name}").ROWS}
