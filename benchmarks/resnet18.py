"""ResNet-18 with its real weights, replayed on NumPy beside PyTorch eager."""

import numpy as np
import torch

from benchmarks.harness import Race, report
from benchmarks.torch_resnet import torch_resnet18
from examples.resnet18 import SIDE, capture_resnet18, load_weights
from router import Client


def resnet18_race(client: Client, batch: int, target: float) -> Race:
    graph, model = capture_resnet18(client, batch), torch_resnet18(load_weights())
    images = np.random.default_rng(0).standard_normal((batch, 3, SIDE, SIDE), np.float32)
    np.testing.assert_allclose(client.run(graph, images).numpy(), model(torch.from_numpy(images)).numpy(), atol=1e-4)
    return Race(
        name=f"replay ResNet-18, batch {batch}",
        ours=lambda: client.run(graph, images).numpy(),
        theirs=lambda: model(torch.from_numpy(images)).numpy(),
        peer="PyTorch eager",
        target=target,
    )


def main() -> None:
    with Client("numpy") as client, torch.inference_mode():
        report(resnet18_race(client, batch, target=1.25) for batch in (1, 8))


if __name__ == "__main__":
    main()
