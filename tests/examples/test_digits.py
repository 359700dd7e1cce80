import numpy as np
import torch
from torch.nn import functional

import ir
from examples import digits
from router import Client


def test_the_saved_network_reads_95_percent_of_held_out_digits(run_example, tmp_path):
    printed = run_example("digits.py")

    _, held_out = digits.split_digits(np.random.default_rng(0))
    with Client() as client:
        logits = client.run(ir.load(tmp_path / "digits.ops"), images=held_out.images).numpy()
    accuracy = np.mean(logits.argmax(-1) == held_out.labels)
    assert accuracy >= 0.95
    assert f"{accuracy:.1%} of 359 held-out digits" in printed
    assert "max_pool2d_with_indices(" in printed


def test_the_backward_pass_agrees_with_autograd():
    random = np.random.default_rng(1)
    arrays = {name: random.normal(0, 0.1, array.shape) for name, array in digits.initial_parameters(random).items()}
    images, labels = random.random((6, 1, 8, 8)), random.integers(10, size=6)

    p = {name: torch.tensor(array, requires_grad=True) for name, array in arrays.items()}
    x = functional.conv2d(torch.tensor(images), p["conv1.weight"], p["conv1.bias"], padding=1).relu()
    x = functional.conv2d(x, p["conv2.weight"], p["conv2.bias"], padding=1).relu()
    logits = functional.max_pool2d(x, 2).flatten(1) @ p["fc.weight"] + p["fc.bias"]
    functional.cross_entropy(logits, torch.tensor(labels)).backward()

    with Client() as client:
        grads = digits.gradients(client.tensors(arrays), client.tensor(images), client.tensor(np.eye(10)[labels]))
        for name, parameter in p.items():
            np.testing.assert_allclose(grads[name].numpy(), parameter.grad, rtol=0, atol=1e-9, err_msg=name)
