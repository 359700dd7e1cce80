"""Convolutions."""

from router import ops
from router.importers.torch.table import Call, cast, rule
from router.tensor import Tensor


@rule("convolution")
def _convolution(
    call: Call,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    padding_out: list[int],
    groups: int,
) -> Tensor:
    rank = weight.ndim - 2
    sizes = {"stride": stride, "padding": padding, "dilation": dilation}
    if transposed:
        sizes["padding_out"] = padding_out
    options = {name: values[0] if len(values) == 1 else tuple(values) for name, values in sizes.items()}
    convolve = getattr(ops, f"conv_transpose{rank}d" if transposed else f"conv{rank}d")
    out: Tensor = convolve(*(cast(value, call.dtype) for value in (x, weight, bias)), groups=groups, **options)
    return out
