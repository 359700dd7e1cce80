"""Activations. Those that are not here are imported from their function bodies."""

import functools
import math
from collections.abc import Callable
from typing import Any

from ir.dim import same, surely
from router import ops
from router.importers import formulas
from router.importers.onnx.table import Node, along, axis_of, direct, recorder, rule
from router.importers.rules import widened
from router.shorthands import cast, reshape
from router.tensor import Tensor

direct(
    Relu=lambda x: ops.relu(x) if x.dtype.is_float else ops.maximum(x, 0),
    Sigmoid=ops.sigmoid,
    Softplus=lambda x: ops.softplus(x, threshold=None),
    Mish=widened(formulas.mish),
    HardSwish=widened(lambda x: x * ops.hard_sigmoid(x)),
)


@rule("LeakyRelu")
def leaky_relu(node: Node, x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return ops.leaky_relu(x, alpha)


@rule("PRelu")
def prelu(node: Node, x: Tensor, slope: Tensor) -> Tensor:
    """Unlike ours, its slope may vary along any axes, and it takes integers."""
    sizes = (1,) * (x.ndim - slope.ndim) + slope.shape
    if x.dtype.is_float and len(sizes) == x.ndim and all(same(size, 1) for size in sizes[:1] + sizes[2:]):
        return ops.prelu(x, reshape(slope, (slope.size,)))
    return ops.where(x > 0, x, x * slope)


@rule("Elu")
@widened
def elu(node: Node, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return formulas.elu(x, alpha)


@rule("Selu")
@widened
def selu(node: Node, x: Tensor, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Tensor:
    return formulas.elu(x, alpha, gamma)


@rule("Celu")
@widened
def celu(node: Node, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return formulas.elu(x, alpha, input_scale=1 / alpha)


@rule("HardSigmoid")
def hard_sigmoid(node: Node, x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return ops.hard_sigmoid(x, alpha, beta)


@rule("Gelu")
def gelu(node: Node, x: Tensor, *, approximate: Any = "none") -> Tensor:
    return ops.gelu(x, approximate)


def _over_axis(function: Callable[[Tensor, int], Tensor], node: Node, x: Tensor, *, axis: int | None = None) -> Tensor:
    if node.opset >= 13:
        return function(x, axis_of(-1 if axis is None else axis, x.ndim))
    axis = axis_of(1 if axis is None else axis, x.ndim)  # Before opset 13, all the axes from this one on count as one.
    return reshape(function(reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:]))), axis), x.shape)


def _hardmax(x: Tensor, axis: int) -> Tensor:
    if surely(x.size == 0):
        return x
    return cast(ops.argmax(x, axis, keepdim=True) == along(recorder().arange(x.shape[axis]), axis, x.ndim), x.dtype)


for _name, _function in (("Softmax", ops.softmax), ("LogSoftmax", ops.log_softmax), ("Hardmax", _hardmax)):
    rule(_name)(functools.partial(_over_axis, _function))
