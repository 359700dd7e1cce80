"""Convolutions."""

from typing import Any

from router import ops
from router.gradients.transform import vjp
from router.importers.torch.table import Call, cast, full, rule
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


@rule("convolution_backward")
def _convolution_backward(call: Call, grad: Tensor, x: Tensor, weight: Tensor, _: Any, *options: Any) -> Any:
    """``Call.apply`` drops the gradients that PyTorch leaves out."""
    primals = [x, weight, full(grad.shape[1:2], 0, grad.dtype)]
    return tuple(vjp(lambda *tensors: _convolution(call, *tensors, *options[:-1]), primals, grad))
