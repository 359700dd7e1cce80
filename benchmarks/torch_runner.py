"""ResNet-18 with its real weights, replayed on the PyTorch runner beside PyTorch eager."""

import torch

from benchmarks.harness import report
from benchmarks.resnet18 import resnet18_race
from router import Client


def main() -> None:
    with Client("torch") as client, torch.inference_mode():
        report(resnet18_race(client, batch, target=1.05) for batch in (1, 8))


if __name__ == "__main__":
    main()
