"""Continue a prompt with DistilGPT2, greedily, on any runner.

The model is written with `router.ops`. Its keys and values go in a cache that is allocated once, so that every step has
the same shapes and replays the same graph. The weights (353 MB) come from Hugging Face on the first run. PyTorch is not
needed.
"""

import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import click
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import ir
import router
from ir.text import printable
from router import Client, Tensor, ops

MODEL = "distilbert/distilgpt2"
LAYERS, HEADS, WIDTH, MAX_LENGTH = 6, 12, 768, 1024
END_OF_TEXT = 50256


class Cache(NamedTuple):
    """One layer's keys and values so far, each [1, heads, length, dim]."""

    keys: Tensor
    values: Tensor


class Decoder:
    def __init__(self, client: Client) -> None:
        checkpoint = load_file(hf_hub_download(MODEL, "model.safetensors"))
        self.client = client
        self.weights = client.tensors(
            {
                name.removeprefix("transformer."): array
                for name, array in checkpoint.items()
                if not name.endswith(".attn.bias")  # A causal mask, which `forward` makes for itself.
            }
        )
        self.step = router.jit(self.forward)

    def generate(self, prompt: Sequence[int], count: int) -> Iterator[int]:
        """Yield `count` tokens, or fewer if the text ends. Only tokens are read back from the runner."""
        empty = self.client.zeros((1, HEADS, len(prompt) + count, WIDTH // HEADS))
        caches, tokens, position = [Cache(empty, empty)] * LAYERS, self.client.tensor([prompt]), 0
        for _ in range(count):
            following, caches = self.step(tokens, caches, position)
            position, tokens = position + tokens.size, following
            yield (token := following.item())
            if token == END_OF_TEXT:
                return

    def forward(self, tokens: Tensor, caches: list[Cache], position: int) -> tuple[Tensor, list[Cache]]:
        """Take in `tokens`, [1, count], which start at `position`. Return the likeliest next, and the new caches."""
        positions = self.client.arange(tokens.shape[1]) + position
        future = self.client.arange(caches[0].keys.shape[2]) > positions[:, None]
        x = ops.embedding(self.weights["wte.weight"], tokens) + ops.embedding(self.weights["wpe.weight"], positions)
        updated = []
        for layer, cache in enumerate(caches):
            name = f"h.{layer}"
            with router.scope(name):
                attended, cache = self.attend(f"{name}.attn", self.norm(f"{name}.ln_1", x), cache, position, future)
                x = x + attended
                hidden = ops.gelu(self.linear(f"{name}.mlp.c_fc", self.norm(f"{name}.ln_2", x)), approximate="tanh")
                x = x + self.linear(f"{name}.mlp.c_proj", hidden)
            updated.append(cache)
        logits = ops.linear(self.norm("ln_f", x[:, -1:]), self.weights["wte.weight"].T)
        return ops.argmax(logits, -1), updated

    def attend(self, name: str, x: Tensor, cache: Cache, position: int, future: Tensor) -> tuple[Tensor, Cache]:
        heads = self.linear(f"{name}.c_attn", x).reshape(1, x.shape[1], 3 * HEADS, -1).transpose(1, 2)
        query, key, value = ops.split(heads, HEADS, 1)
        keys = ops.dynamic_update_slice(cache.keys, key, 2, position)
        values = ops.dynamic_update_slice(cache.values, value, 2, position)
        mixed = ops.attention(query, keys, values, mask=future).transpose(1, 2).reshape(x.shape)
        return self.linear(f"{name}.c_proj", mixed), Cache(keys, values)

    def linear(self, name: str, x: Tensor) -> Tensor:
        return ops.linear(x, self.weights[f"{name}.weight"], self.weights[f"{name}.bias"])

    def norm(self, name: str, x: Tensor) -> Tensor:
        return ops.layer_norm(x, self.weights[f"{name}.weight"], self.weights[f"{name}.bias"])


@click.command(help=__doc__)
@click.argument("prompt", default="The best way to learn a language is")
@click.option("--tokens", "count", default=30, show_default=True, type=click.IntRange(1), help="How many to add.")
@click.option("--runner", default="numpy", show_default=True, metavar="SPEC", help="Such as torch or tcp://host:7700.")
def main(prompt: str, count: int, runner: str) -> None:
    try:
        tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
        given = tokenizer.encode(prompt).ids or [END_OF_TEXT]
        if len(given) + count > MAX_LENGTH:
            raise click.UsageError(
                f"the model takes {MAX_LENGTH} tokens, but the prompt has {len(given)} and adds {count}"
            )
        with Client(runner) as client:
            decoder, start = Decoder(client), time.perf_counter()
            added = list(decoder.generate(given, count))
    except (OSError, ir.OpstreamError) as error:
        raise click.ClickException(str(error)) from None
    print("\n".join(map(printable, tokenizer.decode(given + added).split("\n"))))
    click.echo(f"{len(added)} tokens in {time.perf_counter() - start:.1f} s on {runner}", err=True)


if __name__ == "__main__":
    main()
