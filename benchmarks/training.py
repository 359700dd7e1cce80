"""A jitted training step of the digits network, beside PyTorch eager."""

import itertools
from collections.abc import Mapping
from typing import Any

import click
import numpy as np
import torch
from torch.nn import functional

import router
from benchmarks.harness import Benchmark, report
from examples import digits
from ir.dtype import Array
from router import Client


class TorchDigits:
    """The network of ``examples/digits.py``, with PyTorch's own Adam."""

    def __init__(self, parameters: Mapping[str, Array]) -> None:
        self.parameters = {name: torch.tensor(array, requires_grad=True) for name, array in parameters.items()}
        self._optimiser = torch.optim.Adam(self.parameters.values())

    def step(self, images: Array, labels: Array, rate: float) -> float:
        p = self.parameters
        x = functional.conv2d(torch.from_numpy(images), p["conv1.weight"], p["conv1.bias"], padding=1).relu()
        x = functional.conv2d(x, p["conv2.weight"], p["conv2.bias"], padding=1).relu()
        logits = torch.addmm(p["fc.bias"], functional.max_pool2d(x, 2).flatten(1), p["fc.weight"])
        loss = functional.cross_entropy(logits, torch.from_numpy(labels))
        self._optimiser.param_groups[0]["lr"] = rate
        self._optimiser.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        self._optimiser.step()
        return loss.item()


def training_step(client: Client) -> Benchmark:
    random = np.random.default_rng(0)
    batch = [array[: digits.BATCH] for array in digits.split_digits(random)[0]]
    initial = digits.initial_parameters(random)
    state, step, peer = (
        digits.initial_state(client.tensors(initial)),
        router.jit(digits.train_step),
        TorchDigits(initial),
    )
    counts = itertools.count(1)

    def ours() -> Any:
        nonlocal state
        state, loss = step(state, *batch, 1e-6, next(counts))
        return loss.item()

    def theirs() -> float:
        return peer.step(batch[0], batch[1], 1e-6)

    np.testing.assert_allclose([ours(), ours()], [theirs(), theirs()], rtol=1e-4)
    return Benchmark(name="digits, one step of Adam", ours=ours, theirs=theirs, peer="PyTorch eager")


@click.command(help=__doc__)
@click.option("--runner", default="numpy", show_default=True, metavar="SPEC", help="The runner to time.")
def main(runner: str) -> None:
    with Client(runner) as client:
        report([training_step(client)])


if __name__ == "__main__":
    main()
