"""Random ops. The graph's input ``seed`` takes the place of each one's attribute."""

from collections.abc import Sequence

from ir import DType
from router.importers.onnx.table import Node, dtype_of, recorder, rule, static
from router.shorthands import cast
from router.tensor import Tensor

_FLOAT, _INT32 = 1, 6


def _dtype_like(x: Tensor, dtype: int | None) -> DType:
    return x.dtype if dtype is None else dtype_of(dtype)


@rule("RandomNormal")
def normal(
    node: Node, *, shape: Sequence[int], dtype: int = _FLOAT, mean: float = 0, scale: float = 1, seed: float = 0
) -> Tensor:
    return recorder().seeds.normal(tuple(shape), dtype_of(dtype), mean, scale)


@rule("RandomNormalLike")
def normal_like(
    node: Node, x: Tensor, *, dtype: int | None = None, mean: float = 0, scale: float = 1, seed: float = 0
) -> Tensor:
    return recorder().seeds.normal(x.shape, _dtype_like(x, dtype), mean, scale)


@rule("RandomUniform")
def uniform(
    node: Node, *, shape: Sequence[int], dtype: int = _FLOAT, low: float = 0, high: float = 1, seed: float = 0
) -> Tensor:
    return recorder().seeds.uniform(tuple(shape), dtype_of(dtype), low, high)


@rule("RandomUniformLike")
def uniform_like(
    node: Node, x: Tensor, *, dtype: int | None = None, low: float = 0, high: float = 1, seed: float = 0
) -> Tensor:
    return recorder().seeds.uniform(x.shape, _dtype_like(x, dtype), low, high)


@rule("Bernoulli")
def bernoulli(node: Node, x: Tensor, *, dtype: int | None = None, seed: float = 0) -> Tensor:
    return cast(recorder().seeds.bernoulli(x.shape, x), _dtype_like(x, dtype))


@rule("Multinomial")
def multinomial(node: Node, x: Tensor, *, dtype: int = _INT32, sample_size: int = 1, seed: float = 0) -> Tensor:
    return cast(recorder().seeds.categorical(x, sample_size), dtype_of(dtype))


@rule("Dropout")
def dropout(
    node: Node, x: Tensor, ratio: Tensor | float | None = None, training_mode: Tensor | None = None, *, seed: int = 0
) -> tuple[Tensor, Tensor]:
    is_training = training_mode is not None and static(training_mode, "training_mode")
    if is_training and (rate := 0.5 if ratio is None else static(ratio, "ratio").item()):
        return recorder().seeds.dropout(x, rate)
    return x, recorder().ones(x.shape, DType.BOOL)
