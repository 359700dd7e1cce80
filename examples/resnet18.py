"""Capture ResNet-18 with its real weights, save it, replay it from the file and name what is in a photo.

The weights (47 MB) come from Hugging Face on the first run. PyTorch is not needed.
"""

import json
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path

import click
import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from PIL import Image, ImageOps
from safetensors.numpy import load_file

import ir
import router
from router import Client, Tensor, ops

Array = NDArray[np.float32]
Weights = Mapping[str, Tensor]

SIDE = 224
MEAN = np.array([0.485, 0.456, 0.406], np.float32)
STD = np.array([0.229, 0.224, 0.225], np.float32)
SAMPLE_PHOTO = Path(str(files("sklearn.datasets.images") / "china.jpg"))


def resnet18(weights: Weights, image: Tensor) -> Tensor:
    """Return ImageNet logits [batch, 1000] for normalised images [batch, 3, height, width]."""
    with router.scope("stem"):
        x = ops.relu(conv_norm(weights, "conv1", "bn1", image, stride=2))
        x = ops.max_pool2d(x, 3, stride=2, padding=1)
    for layer, stride in (("layer1", 1), ("layer2", 2), ("layer3", 2), ("layer4", 2)):
        with router.scope(layer):
            with router.scope("block0"):
                x = residual_block(weights, f"{layer}.0", x, stride=stride)
            with router.scope("block1"):
                x = residual_block(weights, f"{layer}.1", x)
    with router.scope("head"):
        features = ops.flatten(ops.adaptive_avg_pool2d(x, 1), 1)
        # The checkpoint holds [out, in]; linear takes [in, out].
        return ops.linear(features, ops.permute(weights["fc.weight"], (1, 0)), weights["fc.bias"])


def residual_block(weights: Weights, name: str, x: Tensor, stride: int = 1) -> Tensor:
    y = ops.relu(conv_norm(weights, f"{name}.conv1", f"{name}.bn1", x, stride=stride))
    y = conv_norm(weights, f"{name}.conv2", f"{name}.bn2", y)
    if stride > 1:
        x = conv_norm(weights, f"{name}.downsample.0", f"{name}.downsample.1", x, stride=stride)
    return ops.relu(y + x)


def conv_norm(weights: Weights, conv: str, norm: str, x: Tensor, stride: int = 1) -> Tensor:
    kernel = weights[f"{conv}.weight"]
    x = ops.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
    gamma, beta, mean, variance = (weights[f"{norm}.{p}"] for p in ("weight", "bias", "running_mean", "running_var"))
    return ops.batch_norm(x, gamma, beta, mean, variance)


def capture_resnet18(client: Client, batch: int = 1) -> ir.Graph:
    """Capture the trained network for one batch size. The graph refers to weights that `client` holds."""
    weights = client.tensors(load_weights())
    return router.capture(lambda image: resnet18(weights, image), ir.Spec((batch, 3, SIDE, SIDE), ir.DType("f32")))


def load_weights() -> dict[str, Array]:
    """Return the trained weights under timm's names, without the counters that only training uses."""
    checkpoint = load_file(download("timm/resnet18.a1_in1k", "model.safetensors"))
    return {name: array for name, array in checkpoint.items() if not name.endswith("num_batches_tracked")}


def load_class_names() -> list[str]:
    names = json.loads(download("microsoft/resnet-50", "config.json").read_bytes())["id2label"]
    return [names[str(index)] for index in range(len(names))]


def download(repository: str, filename: str) -> Path:
    try:
        return Path(hf_hub_download(repository, filename))
    except OSError as error:
        raise click.ClickException(f"cannot get {filename} of {repository} from Hugging Face: {error}") from error


def load_photo(path: Path) -> Array:
    """Return the photo as the network expects it: upright, its central 95%, normalised, [1, 3, 224, 224]."""
    with Image.open(path) as file:
        photo = ImageOps.exif_transpose(file)
    if photo.mode.startswith("I;16"):  # Pillow would clip these to white, not scale them.
        photo = Image.fromarray((np.asarray(photo) >> 8).astype(np.uint8))
    square = ImageOps.fit(photo.convert("RGB"), (SIDE, SIDE), Image.Resampling.BICUBIC, bleed=0.025)
    pixels = (np.asarray(square) / 255 - MEAN) / STD
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32)


@click.command(help=__doc__)
@click.argument("photo", type=click.Path(exists=True, dir_okay=False, path_type=Path), default=SAMPLE_PHOTO)
@click.option(
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    default="resnet18.ops",
    show_default=True,
    help="Where to save the graph.",
)
def main(photo: Path, output: Path) -> None:
    try:
        image = load_photo(photo)
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise click.BadParameter(f"cannot read {str(photo)!r} as a photo: {error}", param_hint="PHOTO") from error
    class_names = load_class_names()

    with Client() as client:
        graph = capture_resnet18(client)
        try:
            graph.save(output)
        except OSError as error:
            raise click.BadParameter(f"cannot write {str(output)!r}: {error}", param_hint="--output") from error
    print(f"Saved {len(graph.ops)} ops and their weights to {output} ({output.stat().st_size / 1e6:.1f} MB)")

    with Client() as client:  # A new client: all that it knows of the network comes from the file.
        logits = client.run(ir.load(output), image)
        probabilities = ops.softmax(logits, -1).numpy()[0]
    print(f"Replayed it on {photo.name}:")
    for index in np.argsort(-probabilities)[:5]:
        print(f"{probabilities[index]:7.1%}  {class_names[index]}")


if __name__ == "__main__":
    main()
