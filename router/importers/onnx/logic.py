"""Comparisons, logic and ``Where``."""

import math

from ir import DType
from router import ops
from router.importers.onnx.arithmetic import binary
from router.importers.onnx.table import Node, direct, recorder, rule
from router.tensor import Tensor

direct(
    And=ops.logical_and,
    Equal=binary(ops.equal),
    Greater=binary(ops.greater),
    GreaterOrEqual=binary(ops.greater_equal),
    IsNaN=ops.isnan,
    Less=binary(ops.less),
    LessOrEqual=binary(ops.less_equal),
    Not=ops.logical_not,
    Or=ops.logical_or,
    Where=ops.where,
    Xor=ops.logical_xor,
)


@rule("IsInf")
def is_inf(node: Node, x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    if detect_negative and detect_positive:
        return ops.isinf(x)
    if detect_negative or detect_positive:
        return x == (math.inf if detect_positive else -math.inf)
    return recorder().zeros(x.shape, DType.BOOL)
