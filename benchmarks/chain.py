"""A chain of linear and relu over a 4x16 tensor, in both libraries. The ops are tiny, so its time is their overhead."""

import numpy as np
import torch
from numpy.typing import NDArray

from router import Client, Tensor, ops

LAYERS = 100
OPS = 2 * LAYERS
WIDTH = 16

_random = np.random.default_rng(0)
INPUT = _random.standard_normal((4, WIDTH), np.float32)
# This scale keeps the values near 1 all along the chain: denormal ones would be slow.
_WEIGHTS = _random.standard_normal((LAYERS, WIDTH, WIDTH), np.float32) / WIDTH**0.5
_BIASES = _random.standard_normal((LAYERS, WIDTH), np.float32)


class Chain:
    def __init__(self, client: Client) -> None:
        self.layers = [(client.tensor(w), client.tensor(b)) for w, b in zip(_WEIGHTS, _BIASES, strict=True)]

    def run(self, x: Tensor) -> Tensor:
        for weight, bias in self.layers:
            x = ops.relu(ops.linear(x, weight, bias))
        return x


class TorchChain:
    def __init__(self) -> None:
        self.layers = [(torch.tensor(w.T.copy()), torch.tensor(b)) for w, b in zip(_WEIGHTS, _BIASES, strict=True)]

    def run(self, x: torch.Tensor) -> torch.Tensor:
        for weight, bias in self.layers:
            x = torch.relu(torch.nn.functional.linear(x, weight, bias))
        return x


def check_chain(result: NDArray[np.float32]) -> None:
    """Raise unless this is the chain's result as PyTorch computes it."""
    np.testing.assert_allclose(result, TorchChain().run(torch.from_numpy(INPUT)).numpy(), atol=1e-4)
