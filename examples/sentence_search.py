"""Rank sentences by how near their meaning is to QUERY's, with MiniLM.

The first run imports the model from PyTorch and saves it. The search replays that file, and loads no PyTorch.
"""

import multiprocessing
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
BATCH, TOKENS = 8, 64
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
    """Save the encoder, with the mean over each sentence's tokens after it, as one graph."""
    module = require("transformers", "dev").AutoModel.from_pretrained(MODEL)
    example = np.ones((BATCH, TOKENS), np.int64)
    encoder = router.from_torch(module, input_ids=example, attention_mask=example)

    def embed(input_ids: router.Tensor, attention_mask: router.Tensor) -> router.Tensor:
        states = input_ids.client.run(encoder, input_ids, attention_mask)["last_hidden_state"]
        total = ops.sum(states * ops.cast(attention_mask, "f32")[..., None], 1)
        return total * ops.rsqrt(ops.sum(total * total, 1, keepdim=True))

    router.capture(embed, example, example).save(path)


def embeddings(graph: ir.Graph, sentences: list[str]) -> Array:
    """A vector of length 1 for each sentence. The graph's shapes are fixed, so batches and sentences are padded."""
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.enable_truncation(TOKENS)
    tokenizer.enable_padding(length=TOKENS)
    encodings = tokenizer.encode_batch(sentences + [""] * (-len(sentences) % BATCH))
    ids = np.array([one.ids for one in encodings]).reshape(-1, BATCH, TOKENS)
    masks = np.array([one.attention_mask for one in encodings]).reshape(ids.shape)
    with Client() as client:
        vectors = [client.run(graph, *batch).numpy() for batch in zip(ids, masks, strict=True)]
    return np.concatenate(vectors)[: len(sentences)]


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
        if not model.parent.is_dir():
            raise click.BadParameter(f"there is no folder {str(model.parent)!r}", param_hint="--model")
        importer = multiprocessing.get_context("spawn").Process(target=import_model, args=(model,))
        importer.start()  # In a process of its own, so that this one never has PyTorch.
        importer.join()
        if importer.exitcode:
            raise click.ClickException(f"{MODEL} could not be imported")
        print(f"Imported {MODEL} to {model} ({model.stat().st_size / 1e6:.1f} MB)")

    candidates = list(sentences or SENTENCES)
    try:
        vectors = embeddings(ir.load(model), [query, *candidates])
    except ir.OpstreamError as error:
        raise click.BadParameter(str(error), param_hint="--model") from error
    scores = vectors[1:] @ vectors[0]
    for index in np.argsort(-scores)[:5]:
        print(f"{scores[index]:6.3f}  {printable(candidates[index])}")


if __name__ == "__main__":
    main()
