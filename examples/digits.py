"""Train a small CNN on handwritten digits with `value_and_grad` and `jit`, then capture, save, print and replay it.

The digits come with scikit-learn, so nothing is downloaded.
"""

from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
from numpy.typing import NDArray
from rich.progress import track
from sklearn.datasets import load_digits
from threadpoolctl import threadpool_limits

import ir
import router
from router import Client, Tensor, ops

Array = NDArray[np.float32]
Parameters = dict[str, Tensor]

EPOCHS = 10
BATCH = 32
LEARNING_RATE = 0.01
BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8


class Digits(NamedTuple):
    images: Array  # [count, 1, 8, 8], from 0 to 1
    labels: NDArray[np.int64]


class State(NamedTuple):
    """The parameters, with Adam's running means of their gradients and of the squares of those."""

    parameters: Parameters
    means: Parameters
    squares: Parameters


def forward(parameters: Parameters, images: Tensor) -> Tensor:
    with router.scope("features"):
        x = ops.relu(ops.conv2d(images, parameters["conv1.weight"], parameters["conv1.bias"], padding=1))
        x = ops.relu(ops.conv2d(x, parameters["conv2.weight"], parameters["conv2.bias"], padding=1))
        x = ops.max_pool2d(x, 2)
    with router.scope("head"):
        return ops.linear(ops.flatten(x, 1), parameters["fc.weight"], parameters["fc.bias"])


def loss(parameters: Parameters, images: Tensor, labels: Tensor) -> Tensor:
    return ops.cross_entropy(forward(parameters, images), labels)


def train_step(state: State, images: Tensor, labels: Tensor, rate: float, step: int) -> tuple[State, Tensor]:
    """One step of Adam, counted from 1. Under `jit` the two numbers are inputs, so one graph serves every step."""
    value, grads = router.value_and_grad(loss)(state.parameters, images, labels)
    with router.scope("adam"):
        correction = (1 - BETA2**step) ** 0.5
        size, floor = rate * correction / (1 - BETA1**step), EPSILON * correction
        new = State({}, {}, {})
        for name, grad in grads.items():
            mean = new.means[name] = state.means[name] * BETA1 + grad * (1 - BETA1)
            square = new.squares[name] = state.squares[name] * BETA2 + grad * grad * (1 - BETA2)
            new.parameters[name] = state.parameters[name] - mean / (ops.sqrt(square) + floor) * size
    return new, value


def initial_parameters(random: np.random.Generator) -> dict[str, Array]:
    def he_normal(*shape: int, fan_in: int) -> Array:
        return random.normal(0, (2 / fan_in) ** 0.5, shape).astype(np.float32)

    return {
        "conv1.weight": he_normal(16, 1, 3, 3, fan_in=9),
        "conv1.bias": np.zeros(16, np.float32),
        "conv2.weight": he_normal(32, 16, 3, 3, fan_in=144),
        "conv2.bias": np.zeros(32, np.float32),
        "fc.weight": he_normal(512, 10, fan_in=512),
        "fc.bias": np.zeros(10, np.float32),
    }


def initial_state(parameters: Parameters) -> State:
    zeros = {name: ops.zeros_like(tensor) for name, tensor in parameters.items()}
    return State(parameters, zeros, zeros)


def train(client: Client, digits: Digits, random: np.random.Generator) -> dict[str, Array]:
    """Train the network, with a learning rate that falls to zero, and return its parameters."""
    state, step = initial_state(client.tensors(initial_parameters(random))), router.jit(train_step)
    count = len(digits.labels)
    batches = np.concatenate([random.permutation(count)[count % BATCH :] for _ in range(EPOCHS)]).reshape(-1, BATCH)
    for done, rows in enumerate(track(batches, description="Training")):
        rate = LEARNING_RATE * (1 - done / len(batches))
        state, _ = step(state, digits.images[rows], digits.labels[rows], rate, done + 1)
        client.sync()  # Replays are lazy: without this the bar would run ahead of the work.
    return {name: tensor.numpy() for name, tensor in state.parameters.items()}


def split_digits(random: np.random.Generator) -> tuple[Digits, Digits]:
    """Return four fifths of the digits to train on, and the fifth that is held out."""
    bundle = load_digits()
    images = (bundle.images[:, None] / 16).astype(np.float32)
    held_out, training = np.split(random.permutation(len(images)), [len(images) // 5])
    return Digits(images[training], bundle.target[training]), Digits(images[held_out], bundle.target[held_out])


@click.command(help=__doc__)
@click.option(
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    default="digits.ops",
    show_default=True,
    help="Where to save the graph.",
)
def main(output: Path) -> None:
    random = np.random.default_rng(0)
    training, held_out = split_digits(random)

    # The matrices are tiny: more BLAS threads gain little, and on a busy machine they wait for each other.
    with Client() as client, threadpool_limits(1):
        trained = client.tensors(train(client, training, random))
        graph = router.capture(lambda images: forward(trained, images), held_out.images)
        try:
            graph.save(output)
        except OSError as error:
            raise click.BadParameter(f"cannot write {str(output)!r}: {error}", param_hint="--output") from error
    print(f"\nSaved the trained network to {output}:\n\n{graph}\n")

    with Client() as client:  # A new client: all that it knows of the network comes from the file.
        logits = client.run(ir.load(output), held_out.images).numpy()
    accuracy = np.mean(logits.argmax(-1) == held_out.labels)
    print(f"Replayed from the file: {accuracy:.1%} of {len(logits)} held-out digits are right")


if __name__ == "__main__":
    main()
