import inspect

import numpy as np
import pytest
import torch
from torch import nn

import ir
import router
from tests.router.tools.test_recorded import record, with_stored

MODES = pytest.mark.parametrize("values", ["read", "modules", "all"])


def training(loss, weight=1.0):
    model = nn.Linear(2, 2, bias=False)
    nn.init.constant_(model.weight, weight)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)

    def run():
        for x in ([1.0, 2], [0.0, 0]):  # In the second step, the model gives zeros.
            optimizer.zero_grad()
            value = loss(model(torch.tensor([x])))
            value.backward()
            optimizer.step()
            value.item()

    return run


def forward_nan(y):
    return torch.log(y - 1).sum()


def backward_nan(y):
    return (y * y).sum().sqrt()


def overflow(y):
    large = torch.exp(100 - 40 * y)
    return (large / large.sum()).sum()


def masked(y):
    lowest = torch.tensor([0, torch.finfo(torch.float32).min])
    scores = y + (lowest + lowest) + torch.full((2, 2), -torch.inf).triu(1)[0]
    return scores.masked_fill(torch.tensor([False, True]), -torch.inf).softmax(-1)[0, 0]


@MODES
@pytest.mark.parametrize(("loss", "backward"), [(forward_nan, False), (backward_nan, True), (overflow, False)])
def test_the_line_step_and_direction_are_named(tmp_path, values, loss, backward):
    found = router.first_non_finite(record(tmp_path, training(loss), values))
    origin, line = found.op.origin, inspect.getsourcelines(loss)[1] + 1
    assert (origin.file, origin.line, origin.step, origin.backward) == ("test_non_finite.py", line, 2, backward)
    if loss is overflow:
        assert (found.op.name, found.value, found.nan.op.name, found.nan.op.origin.line) == (
            "exp",
            np.inf,
            "div",
            line + 1,
        )


@MODES
def test_masks_are_not_faults(tmp_path, values):
    assert router.first_non_finite(record(tmp_path, training(masked), values)) is None


def test_a_nan_in_the_weights_is_named_as_such(tmp_path):
    assert router.first_non_finite(record(tmp_path, training(torch.sum, np.nan))).source == "weight"


def test_a_nan_that_only_pytorch_got_counts(tmp_path):
    graph = with_stored(record(tmp_path, training(torch.sum)), "gradient of weight", lambda x: x * np.nan)
    found = router.first_non_finite(graph)
    assert (found.only_in, found.op.origin.backward, found.op.origin.step) == ("recording", True, 1)


@torch.library.custom_op("opstream_tests::root", mutates_args=())
def root(x: torch.Tensor) -> torch.Tensor:
    return x.sqrt()


def test_a_nan_in_a_stand_ins_results_is_that_ops(tmp_path):
    found = router.first_non_finite(record(tmp_path, lambda: (root(torch.tensor([-1.0]) * 2) + 1).item()))
    assert (found.op.name, found.source) == ("opstream_tests.root", None)
    assert isinstance(found.op, ir.unknown.StandIn)
