"""What the CTC loss's rows leave out."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import router
import runners
from ir import Spec
from router import Client, ops

RUNNERS = ["numpy", "torch", "onnxruntime"]


def pytorchs(logits, *rest, **options):
    """The loss after a `log_softmax`, and its gradient."""
    x = torch.tensor(logits, dtype=torch.float64, requires_grad=True)
    loss = functional.ctc_loss(x.log_softmax(2), *map(torch.tensor, rest), **options)
    return loss.item(), torch.autograd.grad(loss, x)[0].numpy()


def ours(**options):
    return router.value_and_grad(lambda x, *rest: ops.ctc_loss(ops.log_softmax(x, 2), *rest, **options))


def assert_close(found, expected):
    for tensor, array in zip(found, expected, strict=True):
        np.testing.assert_allclose(tensor.numpy(), array, 1e-5, 1e-5)


@pytest.mark.parametrize("runner", RUNNERS)
@pytest.mark.parametrize("zero_infinity", [False, True])
def test_a_target_with_no_alignment(runner, normal, zero_infinity):
    arrays = normal(4, 2, 3), np.array([[1, 1, 1], [2, 1, 0]]), np.array([3, 4]), np.array([3, 2])
    with Client(runner, strict=True) as client:
        found = ours(zero_infinity=zero_infinity)(*map(client.tensor, arrays))
        assert_close(found, pytorchs(*arrays, zero_infinity=zero_infinity))


@pytest.mark.parametrize("runner", RUNNERS)
def test_a_probability_of_zero_closes_its_paths(runner):
    """Of the paths for the target 1, (1, 1) has a probability of 1/8, (1, blank) has 3/8, and (blank, 1) has 0."""
    with np.errstate(divide="ignore"), Client(runner, strict=True) as client:
        log_probs = client.tensor(np.log(np.float32([[[0, 0.5]], [[0.75, 0.25]]])))
        assert_close(router.value_and_grad(ops.ctc_loss)(log_probs, [[1]]), [np.log(2), [[[0, -1]], [[-0.75, -0.25]]]])


def test_a_long_sequence_keeps_its_precision(client, normal):
    arrays = normal(2000, 1, 30), np.arange(300)[None] % 29 + 1, np.array([2000]), np.array([300])
    assert_close(ours(reduction="sum")(*map(client.tensor, arrays)), pytorchs(*arrays, reduction="sum"))


def test_targets_end_to_end_at_any_sizes(client, normal):
    specs = Spec(("steps", "batch", 5)), Spec("labels", "i64"), Spec("batch", "i64"), Spec("batch", "i64")
    graph = router.capture(ours(zero_infinity=True), *specs)
    for steps, lengths in ((6, [2, 0, 3]), (3, [7, 2]), (1, [1])):
        targets, counts = np.arange(sum(lengths)) % 4 + 1, np.full(len(lengths), steps)
        arrays = normal(steps, len(lengths), 5), targets, counts, np.array(lengths)
        assert_close(client.run(graph, *arrays), pytorchs(*arrays, zero_infinity=True))


def test_lengths_that_overrun_the_targets_fail(client, normal):
    with pytest.raises(runners.ExecutionError, match="out of range"):
        ops.ctc_loss(client.tensor(normal(6, 2, 5)), [1, 2, 3], [6, 6], [2, 2]).numpy()


def test_a_second_derivative(client, normal):
    x, direction = (normal(4, 1, 3).astype(np.float64) for _ in range(2))
    slope = router.grad(lambda x: ops.ctc_loss(x, [[1, 1]]))
    ahead, behind = (slope(client.tensor(x + step * direction)).numpy() for step in (1e-6, -1e-6))
    found = router.grad(lambda x: (slope(x) * direction).sum())(client.tensor(x))
    np.testing.assert_allclose(found.numpy(), (ahead - behind) / 2e-6, atol=1e-7)


def test_onnx_runtime_loops_over_many_steps(normal):
    arrays = normal(100, 2, 3), np.array([[1, 1, 2], [2, 1, 0]]), np.array([100, 70]), np.array([3, 2])
    assert len(router.to_onnx(router.capture(ours(), *arrays)).graph.node) < 1000
    with Client("onnxruntime", strict=True) as client:
        assert_close(ours()(*map(client.tensor, arrays)), pytorchs(*arrays))
        arrays[0][0, 1] = np.nan
        assert np.isnan(ops.ctc_loss(*map(client.tensor, arrays), reduction="none").numpy()).tolist() == [False, True]


@pytest.mark.parametrize("runner", RUNNERS)
def test_more_steps_than_can_be_unrolled(runner):
    """With no labels there is one path, of blanks."""
    with Client(runner) as client:
        loss = ops.ctc_loss(client.full((70_000, 1, 2), -0.5), [[1]], None, [0])
        assert loss.item() == pytest.approx(35_000)
