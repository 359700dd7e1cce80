"""Chat with SmolLM2, on any runner. It answers MESSAGE, or else each line that you type, with the likeliest tokens.

The first run imports the model from PyTorch, with its cache as state, and saves it. The chat replays that one file for
each message and for each token, and loads no PyTorch.
"""

import importlib.util
import multiprocessing
import sys
import time
import types
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from pathlib import Path
from typing import Any

import click
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import ir
import router
from ir.extras import require
from ir.text import printable
from router import Client

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DTYPES = {"f32": "float32", "bf16": "bfloat16"}
SLOTS = 2048
END_OF_TURN = 2
OPENING = "<|im_start|>system\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face"
TURN = "<|im_end|>\n<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"


def import_model(path: Path, dtype: str = "f32") -> None:
    model_class = require("transformers", "dev").AutoModelForCausalLM
    graph_of(model_class.from_pretrained(MODEL, dtype=DTYPES[dtype])).save(path)


def graph_of(model: Any) -> ir.Graph:
    """A graph from some tokens, and the position of the first, to the logits of the next."""
    import torch

    class Decoder(torch.nn.Module):
        def __init__(self, model: Any) -> None:
            super().__init__()
            self.model, config = model, model.config
            for layer in range(config.num_hidden_layers):
                for kind in ("keys", "values"):
                    empty = torch.zeros(1, config.num_key_value_heads, SLOTS, config.head_dim, dtype=model.dtype)
                    self.register_buffer(f"{kind}{layer}", empty)

        def forward(self, tokens: torch.Tensor, position: torch.Tensor) -> Any:
            slots = position + torch.arange(tokens.shape[1])

            def update(keys: torch.Tensor, values: torch.Tensor, layer: int, *_: Any, **__: Any) -> Any:
                return (
                    self.get_buffer(f"keys{layer}").index_copy_(2, slots, keys),
                    self.get_buffer(f"values{layer}").index_copy_(2, slots, values),
                )

            visible, cache = torch.arange(SLOTS) <= slots[:, None], types.SimpleNamespace(update=update)
            return self.model(tokens, visible[None, None], slots[None], cache, logits_to_keep=1).logits[0, -1]

    return router.from_torch(Decoder(model), ir.Spec((1, ir.Dim("length", max=SLOTS)), "i64"), ir.Spec((), "i64"))


class Chat:
    """The cache stays on the runner. Only tokens go there and come back."""

    def __init__(self, graph: ir.Graph, client: Client) -> None:
        self.tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
        self.step, self.position = router.stateful(graph, client), 0
        self.unread = self.tokenizer.encode(OPENING).ids

    def reply(self, message: str, count: int) -> Iterator[int]:
        """Yield the tokens of the answer, but at most `count`."""
        text = message.encode(errors="replace").decode()  # A terminal may send bytes that are not UTF-8.
        self.unread += self.tokenizer.encode(TURN.format(text)).ids
        for _ in range(count):
            if (token := self.following(self.unread)) == END_OF_TURN:
                self.unread = []
                return
            self.unread = [token]
            yield token

    def following(self, tokens: Sequence[int]) -> int:
        if self.position + len(tokens) > SLOTS:
            raise click.ClickException(f"the chat is longer than the cache's {SLOTS} tokens")
        logits = self.step([tokens], self.position)
        self.position += len(tokens)
        return int(logits.argmax(0))


def answer(chat: Chat, message: str, count: int) -> None:
    stream, start, added = DecodeStream(skip_special_tokens=True), time.perf_counter(), 0
    try:
        for token in chat.reply(message, count):
            text, added = stream.step(chat.tokenizer, token) or "", added + 1
            print("\n".join(map(printable, text.split("\n"))), end="", flush=True)
    finally:
        print()
    click.echo(f"{added} tokens in {time.perf_counter() - start:.1f} s", err=True)


@click.command(help=__doc__)
@click.argument("message", required=False)
@click.option("--tokens", "count", default=200, show_default=True, type=click.IntRange(1), help="The longest answer.")
@click.option("--runner", default="numpy", show_default=True, metavar="SPEC", help="Such as numba or tcp://host:7700.")
@click.option(
    "--model",
    type=click.Path(dir_okay=False, path_type=Path),
    default="smollm2.ops",
    show_default=True,
    help="The saved graph, which is made if it is missing.",
)
@click.option("--dtype", type=click.Choice(list(DTYPES)), help="The dtype of the graph.  [default: f32]")
def main(message: str | None, count: int, runner: str, model: Path, dtype: str | None) -> None:
    try:
        with Client(runner) as client:
            if not model.exists():
                import_in_another_process(model, dtype or "f32")
            chat = Chat(saved_decoder(model, dtype), client)
            if message is None and sys.stdin.isatty():
                click.echo("Type a message and press Enter. Ctrl-D ends the chat.", err=True)
            for line in filter(None, map(str.strip, sys.stdin)) if message is None else [message]:
                answer(chat, line, count)
    except (OSError, ir.OpstreamError) as error:
        raise click.ClickException(str(error)) from None


def saved_decoder(path: Path, dtype: str | None) -> ir.Graph:
    graph = ir.load(path, mmap=True)
    if list(graph.inputs) != ["tokens", "position"] or "keys0" not in graph.state:
        raise click.BadParameter(f"{path} is not a decoder that this example has saved", param_hint="--model")
    if dtype not in (None, saved := str(graph.state["keys0"].dtype)):
        raise click.BadParameter(f"{path} is in {saved}; name a new file with --model", param_hint="--dtype")
    return graph


def import_in_another_process(path: Path, dtype: str) -> None:
    """So that this one never has PyTorch."""
    if not path.parent.is_dir():
        raise click.BadParameter(f"there is no folder {str(path.parent)!r}", param_hint="--model")
    if not (importlib.util.find_spec("torch") and importlib.util.find_spec("transformers")):
        raise click.ClickException('the first run needs PyTorch and transformers: pip install ".[torch]" transformers')
    click.echo(f"Importing {MODEL} to {path}", err=True)
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            pool.submit(import_model, path, dtype).result()
    except (OSError, BrokenExecutor, ir.OpstreamError) as error:
        raise click.ClickException(f"{MODEL} could not be imported: {error}") from None


if __name__ == "__main__":
    main()
