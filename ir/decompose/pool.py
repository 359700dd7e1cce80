"""1-D pools by 2-D ones."""

from ir import ops
from ir.decompose.planar import in_two_dimensions
from ir.decompose.table import decomposition

decomposition(
    ops.MaxPool1dOpIr,
    ops.MaxPool1dWithIndicesOpIr,
    ops.MaxPool1dWithIndicesBackwardOpIr,
    ops.AvgPool1dOpIr,
    ops.AvgPool1dBackwardOpIr,
    ops.AdaptiveAvgPool1dOpIr,
    ops.AdaptiveAvgPool1dBackwardOpIr,
)(in_two_dimensions)
