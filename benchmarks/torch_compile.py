"""Our backend of torch.compile beside eager mode and beside a replay, and the bytes that it sends to a server."""

import copy
import functools
import statistics
import time
import timeit
from collections.abc import Callable
from typing import Any

import click
import psutil
import torch
import transformers
from torch.nn import functional

import router
from benchmarks.harness import Benchmark, Work, duration, median_seconds, new_table, report, show
from benchmarks.models import Model, minilm, resnet18
from benchmarks.relay import Relay
from benchmarks.remote import server
from benchmarks.torch_resnet import ResNet18
from examples.generate import MODEL as SMOLLM2
from ir.text import format_bytes

RUNNER = "numba"
DECODERS = {
    "DistilGPT2": ("distilbert/distilgpt2", {}),
    "SmolLM2, static cache": (SMOLLM2, {"cache_implementation": "static"}),
}
PROMPT = torch.arange(100, 116)[None]
TOKENS = 32


def compiled(function: Any, runner: str = RUNNER, **options: bool) -> Any:
    return torch.compile(function, backend="opstream", options={"runner": runner, "strict": True, **options})


def generator(name: str, wrap: Callable[[Any], Any] = lambda forward: forward) -> Callable[..., Any]:
    path, settings = DECODERS[name]
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(path, dtype=torch.float32)
    model.forward = wrap(model.forward)
    mask = torch.ones_like(PROMPT)
    return lambda count=TOKENS: model.generate(
        PROMPT, attention_mask=mask, min_new_tokens=count, max_new_tokens=count, pad_token_id=0, **settings
    )


def decoding() -> None:
    table = new_table("a token", "warm-up", "opstream", "eager", "ratio", "with frozen")
    for name in DECODERS:
        torch.compiler.reset()
        eager, ours = generator(name), generator(name, compiled)
        start, found = time.perf_counter(), ours()
        warm_up = time.perf_counter() - start
        frozen = generator(name, functools.partial(compiled, frozen=True))
        if not (found.equal(expected := eager()) and frozen().equal(expected)):
            raise AssertionError(f"{name} writes other tokens than in eager mode")
        default, without_check, theirs = (one / TOKENS for one in median_seconds([ours, frozen, eager], 5))
        ratios = f"{default / theirs:.2f}x", f"{without_check / theirs:.2f}x"
        table.add_row(name, f"{warm_up:.0f} s", duration(default), duration(theirs), *ratios)
    show(table)


def new_lengths() -> None:
    """Calls with more lengths than a client keeps prepared."""
    ours, eager = generator("DistilGPT2", compiled), generator("DistilGPT2")
    ours(4), eager(4)
    table = new_table("DistilGPT2's tokens", "ratio to eager", "the process's memory afterwards")
    for count in (100, 300, 900):
        turns = [[timeit.timeit(functools.partial(work, count), number=1) for work in (ours, eager)] for _ in range(3)]
        found, theirs = map(statistics.median, zip(*turns, strict=True))
        table.add_row(str(count), f"{found / theirs:.2f}x", format_bytes(psutil.Process().memory_info().rss))
    show(table)


def beside_a_replay(model: Model) -> None:
    torch.compiler.reset()
    tensors, graph = model.tensors, router.from_torch(model.module, *model.tensors)
    calls = [functools.partial(compiled(model.module, frozen=frozen), *tensors) for frozen in (True, False)]
    with router.Client(RUNNER) as client, torch.no_grad():
        for call in calls:
            torch.testing.assert_close(call(), model.module(*tensors), rtol=0, atol=1e-4)
        frozen, default, replay = median_seconds([*calls, lambda: client.run(graph, *tensors).torch()], 15)
    ratios = f"frozen {frozen / replay:.2f}x, default {default / replay:.2f}x"
    print(f"{model.name}: a replay takes {duration(replay)}; {ratios}")


def calls() -> None:
    for model in (resnet18(1), minilm(8, 128), minilm(1, 16)):
        beside_a_replay(model)


def trainers(runner: str) -> dict[str, tuple[Work, Work]]:
    """For each model, a step of AdamW on a new batch: compiled, and in eager mode."""
    sizes = {"hidden_size": 256, "intermediate_size": 1024, "num_hidden_layers": 4, "num_attention_heads": 4}
    bert = transformers.AutoModelForSequenceClassification.from_config(
        transformers.AutoConfig.for_model("bert", **sizes)
    )  # type: ignore[no-untyped-call]
    labels = torch.arange(16) % 2
    tasks: dict[str, tuple[Any, Callable[[Any], Any]]] = {
        "ResNet-18, 16 images": (ResNet18(), lambda model: model(torch.randn(16, 3, 224, 224))),
        "BERT of 4 layers, 16x128": (bert, lambda model: model(torch.randint(30000, (16, 128))).logits),
    }

    def trainer(model: Any, logits_of: Callable[[Any], Any]) -> Work:
        optimizer = torch.optim.AdamW(model.train().parameters(), 1e-4)

        def step() -> None:
            optimizer.zero_grad()
            functional.cross_entropy(logits_of(model), labels).backward()  # type: ignore[no-untyped-call]
            optimizer.step()

        return step

    return {
        name: (trainer(compiled(copy.deepcopy(model), runner), logits_of), trainer(model, logits_of))
        for name, (model, logits_of) in tasks.items()
    }


def training() -> None:
    steps = trainers(RUNNER).items()
    report((Benchmark(name=name, ours=ours, theirs=eager, peer="eager") for name, (ours, eager) in steps), 5)


def traffic() -> None:
    table = new_table("bytes", "to the server", "back")
    with server() as address:
        relay = Relay(address)
        for name in DECODERS:
            counts: list[list[int]] = []
            generator(name, functools.partial(_counted, relay, counts))()
            table.add_row(f"{name}, the last token", *map(format_bytes, counts[-1]))
        for name, (step, _) in trainers(relay.address).items():
            table.add_row(f"{name}, a step", *map(format_bytes, [relay.crossing(step) for _ in range(3)][-1]))
    show(table)


def _counted(relay: Relay, counts: list[list[int]], forward: Any) -> Any:
    remote = compiled(forward, relay.address)

    @functools.wraps(forward)
    def call(**inputs: Any) -> Any:
        results = []
        counts.append(relay.crossing(lambda: results.append(remote(**inputs))))
        return results[0]

    return call


PARTS = {part.__name__: part for part in (decoding, new_lengths, calls, training, traffic)}


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
def main(parts: tuple[str, ...]) -> None:
    for name in parts or PARTS:
        torch.compiler.reset()
        PARTS[name]()


if __name__ == "__main__":
    main()
