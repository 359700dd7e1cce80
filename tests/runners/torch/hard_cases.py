"""Calls at the sizes that reach a GPU's fused kernels, with the inputs that those are apt to get wrong."""

import numpy as np

from ir import DType
from runners.testing import Case

DTYPES = [DType.BF16, DType.F16, DType.F32]


def attentions(dtype):
    rng = np.random.default_rng(0)

    def case(queries=40, keys=40, shared=2, spoil=None, bad_query=False, **options):
        shapes = {"query": (2, 4, queries, 64), "key": (2, shared, keys, 64), "value": (2, shared, keys, 64)}
        arrays = {name: rng.standard_normal(shape).astype(dtype.numpy) for name, shape in shapes.items()}
        if spoil:
            arrays["key"][0, 1, spoil[0], 5:] = spoil[1]
        if bad_query:
            arrays["query"][0, 1, 1, 3] = np.nan
        return Case("attention", arrays | options)

    largest = {DType.F16: 6e4}.get(dtype, 3e38)
    padding = np.arange(40) >= np.array([25, 0]).reshape(2, 1, 1, 1)  # The second sample has nothing to see.
    scattered = rng.random((2, 4, 40, 40)) < 0.5
    bias = rng.standard_normal((4, 40, 40)).astype(dtype.numpy)
    lowest = np.where(padding, -largest, 0).astype(dtype.numpy)
    yield from (case(), case(shared=4), case(is_causal=True), case(1, 300), case(8, 40, is_causal=True))
    yield from (case(mask=padding, spoil=(30, value)) for value in (np.nan, np.inf, largest))
    yield from (case(mask=scattered, spoil=(7, np.nan)), case(mask=scattered[0, 0], shared=4, spoil=(7, np.nan)))
    yield from (case(is_causal=True, spoil=(30, np.nan)), case(is_causal=True, mask=padding, spoil=(20, np.nan)))
    yield from (case(spoil=(7, np.nan)), case(attn_bias=bias), case(attn_bias=bias, mask=padding, is_causal=True))
    yield case(attn_bias=np.where(padding, -np.inf, 0).astype(dtype.numpy))
    yield case(attn_bias=lowest[:1] if dtype is DType.F16 else lowest)  # In f32, -6e4 would not absorb a score.
    yield from (case(keys, keys, bad_query=True, is_causal=causal) for keys in (8, 40) for causal in (False, True))
    yield case(1, 37, mask=np.arange(37) > 9, spoil=(20, np.nan))


def large_means(dtype):
    rng = np.random.default_rng(0)
    spread = {DType.BF16: 8}.get(dtype, 1)

    def array(mean, scale, *shape):
        return (mean + scale * rng.standard_normal(shape)).astype(dtype.numpy)

    yield Case("layer_norm", {"x": array(1000, spread, 4, 768), "gamma": array(1, 0.1, 768)})
    yield Case("group_norm", {"x": array(1000, spread, 2, 8, 16, 16), "num_groups": 2})
    statistics = {"mean": array(1000, 0, 8), "variance": array(spread**2, 0, 8)}
    affine = {"gamma": array(1, 0.1, 8), "beta": array(0, 1, 8)}
    yield Case("batch_norm", {"x": array(1000, spread, 2, 8, 16, 16)} | statistics | affine)


def long_sums(dtype):
    """Sums of like terms, which would stall if a kernel kept them in half precision."""
    rng = np.random.default_rng(0)

    def array(*shape):
        return rng.uniform(0.5, 1, shape).astype(dtype.numpy)

    image, weight, grad = array(2, 512, 8, 8), array(16, 512, 3, 3), array(2, 16, 6, 6)
    yield Case("conv2d", {"x": image, "weight": weight, "bias": array(16)})
    yield Case("conv2d", {"x": image, "weight": array(512, 1, 7, 7), "groups": 512})
    yield Case("conv_transpose2d", {"x": image, "weight": array(512, 8, 3, 3)})
    yield Case("conv2d_x_backward", {"x": grad, "weight": array(512, 16, 3, 3), "output_grad": image[:, :, :4, :4]})
    yield Case("conv2d_bias_backward", {"x": grad, "bias": array(2), "output_grad": array(2, 2, 96, 96)})
    yield Case("linear", {"x": array(2, 16384), "weight": array(16384, 8), "bias": array(8)})
    yield Case("adaptive_avg_pool2d", {"x": array(1, 8, 96, 96), "output_size": 2})
    yield Case("adaptive_avg_pool3d", {"x": array(1, 2, 32, 32, 32), "output_size": 2})
    yield Case("avg_pool2d", {"x": array(1, 2, 40, 40) * dtype.numpy.type(1000), "kernel_size": 40})
    yield Case("mean", {"x": array(100_000, 2), "dim": 0})
    yield Case("softmax", {"x": array(2, 16000), "dim": 1})
    yield Case("rms_norm", {"x": array(2, 8192), "normalized_shape": 8192})


def numbers(dtype):
    """Numbers that half precision cannot hold, on either side."""
    x = np.array([1, 2**-7, 205 / 2048, 300], dtype.numpy)  # The third is 0.1 in bf16.
    for name in ("add", "sub", "mul", "div", "maximum", "less", "equal"):
        for number in (0.1, 1 - 2**-12, 2.0):
            yield from (Case(name, {"lhs": x, "rhs": number}), Case(name, {"lhs": number, "rhs": x}))
    yield Case("mul", {"lhs": x[1:2], "rhs": 1e6})
    yield Case("div", {"lhs": x[3:], "rhs": 1e6})


FAMILIES = [attentions, large_means, long_sums, numbers]
