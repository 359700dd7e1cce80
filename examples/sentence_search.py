"""Rank sentences by how near their meaning is to QUERY's, with MiniLM.

The first run imports the model from PyTorch and saves it. The search replays that file, and loads no PyTorch.
"""

import importlib.util
import multiprocessing
import sys
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from pathlib import Path

import click
import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import ir
import router
from ir.dtype import Array
from ir.extras import require
from ir.text import printable
from router import Client, ops

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
BATCH = 32
SENTENCES = [
    "The bread needs another ten minutes in the oven.",
    "Our train was delayed by snow on the tracks.",
    "She tuned her violin before the concert.",
    "The puppy chewed through my slippers.",
    "Interest rates rose for the third month running.",
    "A comet will be visible just after sunset.",
    "He scored the winning goal in extra time.",
    "Tomatoes grow best against a sunny wall.",
    "My laptop no longer holds a charge.",
]


def import_model(path: Path) -> None:
    """Save the encoder, with the mean over each sentence's tokens after it, as one graph for all sizes."""
    module = require("transformers", "dev").AutoModel.from_pretrained(MODEL)
    tokens = ir.Spec(("batch", "length"), "i64")
    encoder = router.from_torch(module, input_ids=tokens, attention_mask=tokens)

    def embed(input_ids: router.Tensor, attention_mask: router.Tensor) -> router.Tensor:
        states = input_ids.client.run(encoder, input_ids, attention_mask)["last_hidden_state"]
        total = ops.sum(states * ops.cast(attention_mask, "f32")[..., None], 1)
        return total * ops.rsqrt(ops.sum(total * total, 1, keepdim=True))

    tokens = ir.Spec(encoder.inputs["input_ids"].shape, "i64")  # With the longest length that the model takes.
    router.capture(embed, tokens, tokens).save(path)


def embeddings(graph: ir.Graph, sentences: list[str]) -> Array:
    """A vector of length 1 for each sentence. Each batch is padded only to its own longest sentence."""
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.enable_truncation(graph.dims["length"].max or sys.maxsize)
    tokenizer.enable_padding()
    texts = [one.encode(errors="replace").decode() for one in sentences]  # An argument may not be UTF-8.
    vectors = []
    with Client() as client:
        for start in range(0, len(sentences), BATCH):
            batch = tokenizer.encode_batch(texts[start : start + BATCH])
            ids, masks = np.array([one.ids for one in batch]), np.array([one.attention_mask for one in batch])
            vectors.append(client.run(graph, ids, masks).numpy())
    return np.concatenate(vectors)


@click.command(help=__doc__)
@click.argument("query", default="What did the dog destroy?")
@click.argument("sentences", nargs=-1)
@click.option(
    "--model",
    type=click.Path(dir_okay=False, path_type=Path),
    default="minilm.ops",
    show_default=True,
    help="The saved graph, which is made if it is missing.",
)
def main(query: str, sentences: tuple[str, ...], model: Path) -> None:
    if not model.exists():
        import_in_another_process(model)
        print(f"Imported {MODEL} to {model} ({model.stat().st_size / 1e6:.1f} MB)")

    candidates = list(sentences or SENTENCES)
    try:
        graph = ir.load(model)
        if "length" not in graph.dims:
            raise click.BadParameter("it has no size named length; delete it to import again", param_hint="--model")
        vectors = embeddings(graph, [query, *candidates])
    except ir.OpstreamError as error:
        raise click.BadParameter(str(error), param_hint="--model") from error
    except OSError as error:
        raise click.ClickException(str(error)) from None
    scores = vectors[1:] @ vectors[0]
    for index in np.argsort(-scores)[:5]:
        print(f"{scores[index]:6.3f}  {printable(candidates[index])}")


def import_in_another_process(path: Path) -> None:
    """So that this one never has PyTorch."""
    if not path.parent.is_dir():
        raise click.BadParameter(f"there is no folder {str(path.parent)!r}", param_hint="--model")
    if not (importlib.util.find_spec("torch") and importlib.util.find_spec("transformers")):
        raise click.ClickException('the first run needs PyTorch and transformers: pip install ".[torch]" transformers')
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            pool.submit(import_model, path).result()
    except (OSError, BrokenExecutor, ir.OpstreamError) as error:
        raise click.ClickException(f"{MODEL} could not be imported: {error}") from None


if __name__ == "__main__":
    main()
