"""Quantised products and convolutions give ONNX Runtime's integers exactly."""

import numpy as np
import pytest

from tests.router.importers.onnx.nodes import assert_node_agrees, whole

pytestmark = pytest.mark.recent_reference

SIZES = [{"b": 1, "n": 4}, {"b": 3, "n": 50}]
TYPES = [("u1", "u1"), ("u1", "i1"), ("i1", "i1")]


def activations(dtype, *shape):
    return whole(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, *shape, dtype=dtype)


def weights(dtype, *shape):
    """Of 7 bits: without VNNI, ONNX Runtime's sums of larger ones saturate."""
    low = -64 if dtype == "i1" else 0
    return np.random.default_rng(0).integers(low, low + 128, shape).astype(dtype)


def parameters(scale, zero, dtype):
    return np.float32(scale), np.full(np.shape(scale), zero + (0 if dtype == "i1" else 64), dtype)


@pytest.mark.parametrize("scale", [0.25, 0.013, [0.011, 0.02, 0.5, 0.007]], ids=["ties", "one", "each"])
@pytest.mark.parametrize(("dtype", "weight_dtype"), TYPES)
def test_a_product(dtype, weight_dtype, scale):
    a = activations(dtype, "b", "n", 9), *parameters(0.5, 3, dtype)
    b = weights(weight_dtype, 9, 4), *parameters(scale, 0, weight_dtype)
    assert_node_agrees("QLinearMatMul", [*a, *b, *parameters(8, -5, dtype)], SIZES)


@pytest.mark.parametrize(
    ("options", "shape", "scale", "bias"),
    [
        ("<pads = [1, 0, 2, 1]>", (4, 4, 3, 2), 0.25, None),
        (
            "<group = 2, strides = [2, 1], dilations = [1, 2]>",
            (4, 2, 2, 2),
            [0.011, 0.02, 0.5, 0.007],
            [9, -700, 0, 41],
        ),
        ('<group = 4, auto_pad = "SAME_UPPER">', (4, 1, 3), 0.13, [1, 2, 3, 4]),
    ],
)
@pytest.mark.parametrize(("dtype", "weight_dtype"), TYPES)
def test_a_convolution(dtype, weight_dtype, options, shape, scale, bias):
    x = activations(dtype, *("b", 4, "n", 6)[: len(shape)]), *parameters(0.5, 3, dtype)
    weight = weights(weight_dtype, *shape), *parameters(scale, 0, weight_dtype)
    assert_node_agrees(
        f"QLinearConv{options}", [*x, *weight, *parameters(8, -5, dtype), bias and np.int32(bias)], SIZES
    )
