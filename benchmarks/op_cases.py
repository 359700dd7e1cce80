"""Every module op at sizes from real networks, with the equivalent PyTorch call."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import attrs
import numpy as np
import torch
from torch.nn import functional

from router import ops

Function = Callable[..., Any]


@attrs.frozen
class Case:
    """``ops.<op>(*arguments, **options)``, and a call that gives the same in PyTorch."""

    op: str
    source: str
    arguments: Sequence[Any]
    options: dict[str, Any]
    theirs: Callable[[], Any]

    @property
    def name(self) -> str:
        return f"{self.op}, {self.source}"

    @property
    def function(self) -> Function:
        return functools.partial(getattr(ops, self.op), **self.options)


def cases() -> Iterator[Case]:
    torch.manual_seed(0)
    for family in (_linear, _convs, _pools, _interpolations, _deform_conv, _attention, _others):
        yield from family()


def _gradient(function: Function, inputs: Sequence[torch.Tensor], *wanted: int) -> tuple[torch.Tensor, Function]:
    """A random output gradient, and PyTorch's backward pass alone, for the inputs at the ``wanted`` positions."""
    leaves = [tensor.detach().requires_grad_(index in wanted) for index, tensor in enumerate(inputs)]
    out = function(*leaves)
    grad = torch.randn(out.shape, generator=torch.Generator().manual_seed(1))
    return grad, lambda: torch.autograd.grad(out, [leaves[index] for index in wanted], grad, retain_graph=True)


def _linear() -> Iterator[Case]:
    x, weight, bias, grad = torch.randn(512, 768), torch.randn(768, 3072), torch.randn(3072), torch.randn(512, 3072)
    yield Case("linear", "BERT", (x, weight, bias), {}, lambda: torch.addmm(bias, x, weight))
    yield Case("linear_x_backward", "BERT", (weight, grad), {}, lambda: grad @ weight.T)
    yield Case("linear_weight_backward", "BERT", (x, grad), {}, lambda: x.T @ grad)
    yield Case("linear_bias_backward", "BERT", (grad,), {}, lambda: grad.sum(0))


_CONVS: list[tuple[str, str, tuple[int, ...], tuple[int, ...], dict[str, Any]]] = [
    ("conv1d", "Whisper", (1, 80, 3000), (384, 80, 3), {"padding": 1}),
    ("conv2d", "ResNet 3x3", (4, 128, 28, 28), (128, 128, 3, 3), {"padding": 1}),
    ("conv2d", "ResNet stem", (2, 3, 224, 224), (64, 3, 7, 7), {"stride": 2, "padding": 3}),
    ("conv2d", "ResNet 1x1", (4, 256, 56, 56), (64, 256, 1, 1), {}),
    ("conv2d", "ResNeXt groups", (2, 256, 28, 28), (256, 8, 3, 3), {"padding": 1, "groups": 32}),
    ("conv2d", "MobileNet depthwise", (4, 192, 28, 28), (192, 1, 3, 3), {"padding": 1, "groups": 192}),
    ("conv2d", "depthwise, stride 2", (4, 144, 56, 56), (144, 1, 3, 3), {"stride": 2, "padding": 1, "groups": 144}),
    ("conv3d", "3-D ResNet", (1, 64, 4, 28, 28), (64, 64, 3, 3, 3), {"padding": 1}),
    ("conv_transpose1d", "HiFi-GAN", (1, 256, 800), (256, 128, 16), {"stride": 8, "padding": 4}),
    ("conv_transpose2d", "DCGAN", (8, 256, 8, 8), (256, 128, 4, 4), {"stride": 2, "padding": 1}),
    ("conv_transpose3d", "3-D U-Net", (1, 128, 16, 16, 16), (128, 64, 2, 2, 2), {"stride": 2}),
]


def _convs() -> Iterator[Case]:
    seen = set()
    for op, source, x_shape, weight_shape, options in _CONVS:
        x, weight = torch.randn(x_shape), torch.randn(weight_shape)
        bias = torch.randn(weight_shape["transpose" in op])
        theirs = functools.partial(getattr(functional, op), **options)
        yield Case(op, source, (x, weight, bias), options, functools.partial(theirs, x, weight, bias))
        for position, target in enumerate(("x", "weight")):
            grad, backward = _gradient(theirs, (x, weight), position)
            yield Case(f"{op}_{target}_backward", source, (x, weight, grad), options, backward)
        if op not in seen:
            seen.add(op)
            total = functools.partial(grad.sum, (0, *range(2, grad.ndim)))
            yield Case(f"{op}_bias_backward", source, (x, bias, grad), {}, total)


def _pools() -> Iterator[Case]:
    options: dict[str, Any]
    for op, source, shape, options in [
        ("max_pool1d", "M5", (8, 128, 2000), {"kernel_size": 4}),
        ("max_pool2d", "ResNet", (2, 64, 112, 112), {"kernel_size": 3, "stride": 2, "padding": 1}),
    ]:
        x, theirs = torch.randn(shape), functools.partial(getattr(functional, op), **options)
        with_indices = functools.partial(theirs, x, return_indices=True)
        yield Case(op, source, (x,), options, functools.partial(theirs, x))
        yield Case(f"{op}_with_indices", source, (x,), options, with_indices)
        grad, backward = _gradient(theirs, (x,), 0)
        yield Case(f"{op}_with_indices_backward", source, (x, grad, with_indices()[1]), options, backward)
    for op, source, shape, options in [
        ("avg_pool1d", "HiFi-GAN", (16, 1, 32768), {"kernel_size": 4, "stride": 2, "padding": 2}),
        ("avg_pool2d", "DenseNet", (4, 128, 56, 56), {"kernel_size": 2}),
        ("avg_pool2d", "Inception", (4, 192, 35, 35), {"kernel_size": 3, "stride": 1, "padding": 1}),
        ("adaptive_avg_pool1d", "Swin", (16, 768, 49), {"output_size": 1}),
        ("adaptive_avg_pool2d", "ResNet", (8, 2048, 7, 7), {"output_size": 1}),
        ("adaptive_avg_pool2d", "PSPNet", (1, 512, 65, 65), {"output_size": 6}),
        ("adaptive_avg_pool3d", "3-D ResNet", (8, 512, 4, 7, 7), {"output_size": 1}),
    ]:
        x, theirs = torch.randn(shape), functools.partial(getattr(functional, op), **options)
        yield Case(op, source, (x,), options, functools.partial(theirs, x))
        grad, backward = _gradient(theirs, (x,), 0)
        yield Case(f"{op}_backward", source, (x, grad), {} if "adaptive" in op else options, backward)


def _lanczos3(x: torch.Tensor, size: int) -> torch.Tensor:
    """For a square ``x``, by a dense matrix."""
    distances = ((torch.arange(size) + 0.5) * x.shape[-1] / size - 0.5)[:, None] - torch.arange(x.shape[-1])
    matrix = distances.sinc() * (distances / 3).sinc() * (distances.abs() < 3)
    matrix /= matrix.sum(1, keepdim=True)
    return matrix @ x @ matrix.T


def _interpolations() -> Iterator[Case]:
    x = torch.randn(1, 128, 64, 64)
    for mode in ("nearest", "nearest_exact", "bilinear", "bicubic", "lanczos3"):
        theirs: Function = functools.partial(functional.interpolate, size=128, mode=mode.replace("_", "-"))
        if mode == "lanczos3":
            theirs = functools.partial(_lanczos3, size=128)
        options = {"output_size": 128, "mode": mode}
        yield Case("interpolate", f"U-Net {mode}", (x,), options, functools.partial(theirs, x))
        grad, backward = _gradient(theirs, (x,), 0)
        yield Case("interpolate_backward", f"U-Net {mode}", (x, grad), options, backward)


def _deformed(
    x: torch.Tensor, offset: torch.Tensor, weight: torch.Tensor, mask: torch.Tensor, bias: torch.Tensor
) -> torch.Tensor:
    """A 3x3 deformable convolution with padding 1 over a square ``x``, by ``grid_sample``."""
    batch, channels, size, _ = x.shape
    base = np.indices((3, 3)).reshape(2, 9, 1, 1) + np.indices((size, size))[:, None] - 1
    places = offset.reshape(batch, 9, 2, size, size).movedim(2, -1) + torch.from_numpy(base).movedim(0, -1)
    grid = (places.flip(-1) * (2 / (size - 1)) - 1).reshape(batch, 9, -1, 2)
    columns = functional.grid_sample(x, grid, align_corners=True) * mask.reshape(batch, 1, 9, -1)
    out = weight.flatten(1) @ columns.reshape(batch, channels * 9, -1) + bias[:, None]
    return out.reshape(batch, -1, size, size)


def _deform_conv() -> Iterator[Case]:
    # The gradient jumps at whole-numbered offsets, where rounding would make the two libraries differ.
    offset = torch.randint(-2, 2, (2, 18, 28, 28)) + 0.05 + 0.9 * torch.rand(2, 18, 28, 28)
    x, weight, mask = torch.randn(2, 128, 28, 28), torch.randn(128, 128, 3, 3), torch.rand(2, 9, 28, 28)
    inputs = (x, offset, weight, mask, torch.randn(128))
    yield Case("deform_conv2d", "DCNv2", inputs, {"padding": 1}, lambda: _deformed(*inputs))
    grad, backward = _gradient(_deformed, inputs, *range(5))
    yield Case("deform_conv2d_backward", "DCNv2", (*inputs, grad), {"padding": 1}, backward)


def _attention() -> Iterator[Case]:
    for source, query, key, is_causal in [
        ("BERT", (4, 12, 128, 64), (4, 12, 128, 64), False),
        ("GPT-2 causal", (1, 12, 512, 64), (1, 12, 512, 64), True),
        ("Llama decoding", (1, 32, 1, 128), (1, 8, 2048, 128), False),
    ]:
        inputs = torch.randn(query), torch.randn(key), torch.randn(key)
        theirs = functools.partial(functional.scaled_dot_product_attention, is_causal=is_causal, enable_gqa=True)
        yield Case("attention", source, inputs, {"is_causal": is_causal}, functools.partial(theirs, *inputs))


def _others() -> Iterator[Case]:
    frames = torch.randn(3000, 400)
    spectrum = torch.fft.rfft(frames)
    yield Case("rfft", "Whisper", (frames,), {}, lambda: torch.view_as_real(torch.fft.rfft(frames)).unbind(-1))
    yield Case("irfft", "Whisper", (spectrum.real, spectrum.imag), {}, lambda: torch.fft.irfft(spectrum))

    table, tokens = torch.randn(30522, 384), torch.randint(30522, (8, 512))
    yield Case("embedding", "MiniLM", (table, tokens), {}, lambda: functional.embedding(tokens, table))
    grad, backward = _gradient(functools.partial(functional.embedding, tokens), (table,), 0)
    yield Case("embedding_backward", "MiniLM", (table, grad, tokens), {}, backward)

    x, gamma, beta = torch.randn(8, 128, 768), torch.randn(768), torch.randn(768)
    yield Case("layer_norm", "BERT", (x, gamma, beta), {}, lambda: functional.layer_norm(x, (768,), gamma, beta))
    image, (scale, shift, mean, variance) = torch.randn(4, 64, 56, 56), torch.rand(4, 64)
    normalise = functools.partial(functional.batch_norm, image, mean, variance, scale, shift)
    yield Case("batch_norm", "ResNet", (image, scale, shift, mean, variance), {}, normalise)
    hidden = torch.randn(2, 128, 3072)
    yield Case("gelu", "BERT", (hidden,), {}, lambda: functional.gelu(hidden))
