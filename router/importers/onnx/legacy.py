"""Versions of ops from before opset 11 that take other operands than today's. Each is named as in ``Clip-6``."""

from collections.abc import Sequence
from typing import Any

from ir import DType
from router.importers.onnx.table import RULES, Node, constant, recorder, rule, static
from router.importers.rules import Refusal
from router.tensor import Tensor

_LARGEST_F32 = 3.4028234663852886e38


@rule("BatchNormalization-7")
def batch_norm(node: Node, *operands: Tensor, spatial: int = 1, epsilon: float = 1e-5, momentum: float = 0.9) -> Any:
    if not spatial:
        raise Refusal("statistics for each position are not supported")
    return RULES["BatchNormalization"](node, *operands, epsilon=epsilon)


@rule("Clip-6")
def clip(node: Node, x: Tensor, *, min: float = -_LARGEST_F32, max: float = _LARGEST_F32) -> Any:
    return RULES["Clip"](node, x, constant(min, x.dtype), constant(max, x.dtype))


@rule("Dropout-7")
def dropout(node: Node, x: Tensor, *, ratio: float = 0.5) -> tuple[Tensor, Tensor]:
    return x, recorder().ones(x.shape, x.dtype)


@rule("Pad-2")
def pad(node: Node, x: Tensor, *, pads: Sequence[int], value: float = 0.0, mode: str = "constant") -> Any:
    return RULES["Pad"](node, x, pads, constant(value, x.dtype), mode=mode)


@rule("Resize-10 Upsample-9")
def resize(node: Node, x: Tensor, scales: Tensor, *, mode: str = "nearest") -> Any:
    if mode == "nearest" and (static(scales, "scales") < 1).any():
        raise Refusal("before opset 11, ONNX does not say which element is nearest when it shrinks")
    options = {"mode": mode, "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return RULES["Resize"](node, x, None, scales, **options)


@rule("Upsample-7")
def upsample(node: Node, x: Tensor, *, scales: Sequence[float], mode: str = "nearest") -> Any:
    return resize(node, x, constant(scales, DType.F32), mode=mode)


@rule("Scan-8")
def scan(node: Node, *inputs: Tensor, **attributes: Any) -> None:
    raise Refusal("its version of opset 8, which has a batch axis, is not supported")


@rule("Scatter-9")
def scatter(node: Node, x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0) -> Any:
    return RULES["ScatterElements"](node, x, indices, updates, axis=axis)
