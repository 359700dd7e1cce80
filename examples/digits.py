"""Train a small CNN on handwritten digits with the explicit backward ops, then capture, save, print and replay it.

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
LEARNING_RATE = 0.05
MOMENTUM = 0.9


class Digits(NamedTuple):
    images: Array  # [count, 1, 8, 8], from 0 to 1
    labels: NDArray[np.int64]


class Activations(NamedTuple):
    """The result of a forward pass, with all that the backward pass needs of it."""

    hidden1: Tensor
    hidden2: Tensor
    pool_indices: Tensor
    features: Tensor
    logits: Tensor


def forward(parameters: Parameters, images: Tensor) -> Activations:
    with router.scope("features"):
        hidden1 = ops.relu(ops.conv2d(images, parameters["conv1.weight"], parameters["conv1.bias"], padding=1))
        hidden2 = ops.relu(ops.conv2d(hidden1, parameters["conv2.weight"], parameters["conv2.bias"], padding=1))
        pooled, pool_indices = ops.max_pool2d_with_indices(hidden2, 2)
    with router.scope("head"):
        features = ops.flatten(pooled, 1)
        logits = ops.linear(features, parameters["fc.weight"], parameters["fc.bias"])
    return Activations(hidden1, hidden2, pool_indices, features, logits)


def gradients(parameters: Parameters, images: Tensor, targets: Tensor) -> Parameters:
    """Return the gradient of the mean cross-entropy for each parameter. `targets` is one-hot."""
    hidden1, hidden2, pool_indices, features, logits = forward(parameters, images)
    grads = {}

    grad = (ops.softmax(logits, -1) - targets) / images.shape[0]
    grads["fc.weight"] = ops.linear_weight_backward(features, grad)
    grads["fc.bias"] = ops.linear_bias_backward(grad)
    grad = ops.linear_x_backward(parameters["fc.weight"], grad).reshape(pool_indices.shape)

    grad = ops.max_pool2d_with_indices_backward(hidden2, grad, pool_indices, 2)
    grad = relu_backward(hidden2, grad)
    grads["conv2.weight"] = ops.conv2d_weight_backward(hidden1, parameters["conv2.weight"], grad, padding=1)
    grads["conv2.bias"] = ops.conv2d_bias_backward(hidden1, parameters["conv2.bias"], grad)
    grad = ops.conv2d_x_backward(hidden1, parameters["conv2.weight"], grad, padding=1)

    grad = relu_backward(hidden1, grad)
    grads["conv1.weight"] = ops.conv2d_weight_backward(images, parameters["conv1.weight"], grad, padding=1)
    grads["conv1.bias"] = ops.conv2d_bias_backward(images, parameters["conv1.bias"], grad)
    return grads


def relu_backward(output: Tensor, grad: Tensor) -> Tensor:
    return grad * ops.cast(output > 0, grad.dtype)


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


def train(client: Client, digits: Digits, random: np.random.Generator) -> dict[str, Array]:
    """Fit the network by gradient descent with momentum, and return its parameters."""
    initial = initial_parameters(random)
    parameters = client.tensors(initial)
    velocity = {name: client.tensor(np.zeros_like(array)) for name, array in initial.items()}
    targets = np.eye(10, dtype=np.float32)[digits.labels]
    for epoch in track(range(EPOCHS), description="Training"):
        rate = LEARNING_RATE * (1 - epoch / EPOCHS)
        for rows in np.array_split(random.permutation(len(targets)), len(targets) // BATCH):
            grads = gradients(parameters, client.tensor(digits.images[rows]), client.tensor(targets[rows]))
            velocity = {name: velocity[name] * MOMENTUM + grads[name] for name in parameters}
            parameters = {name: parameters[name] - velocity[name] * rate for name in parameters}
        client.sync()  # Ops are lazy: without this the bar would run ahead of the work.
    return {name: tensor.numpy() for name, tensor in parameters.items()}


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
        graph = router.capture(lambda images: forward(trained, images).logits, held_out.images)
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
