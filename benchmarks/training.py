"""A jitted training step of the digits network, and greedy decoding with DistilGPT2, beside PyTorch eager."""

import itertools
from collections.abc import Mapping
from typing import Any

import click
import numpy as np
import torch
import transformers
from torch.nn import functional

import router
from benchmarks.harness import Benchmark, report
from examples import digits, generate
from ir.dtype import Array
from router import Client

PROMPT = [464, 1266, 835, 284, 2193, 257, 3303, 318]
TOKENS = 32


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


def transformers_tokens(model: Any, prompt: list[int], count: int) -> list[int]:
    given = torch.tensor([prompt])
    options = {"do_sample": False, "max_new_tokens": count, "pad_token_id": generate.END_OF_TEXT}
    return list(model.generate(given, attention_mask=torch.ones_like(given), **options)[0, len(prompt) :].tolist())


def decoding(client: Client) -> Benchmark:
    decoder, model = generate.Decoder(client), transformers.AutoModelForCausalLM.from_pretrained(generate.MODEL)

    def ours() -> list[int]:
        return list(decoder.generate(PROMPT, TOKENS))

    def theirs() -> list[int]:
        return transformers_tokens(model, PROMPT, TOKENS)

    np.testing.assert_array_equal(ours(), theirs())
    return Benchmark(name="DistilGPT2, per token", ours=ours, theirs=theirs, peer="transformers", units=TOKENS)


@click.command(help=__doc__)
@click.option("--runner", default="numpy", show_default=True, metavar="SPEC", help="The runner to time.")
def main(runner: str) -> None:
    with Client(runner) as client:
        report(build(client) for build in (training_step, decoding))


if __name__ == "__main__":
    main()
