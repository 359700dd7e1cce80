"""The CTC loss, imported and recorded."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from ir import Spec
from tests.models import noise, untrained
from tests.router.importers.torch.shadow import Shadow

ROWS, FLAT = torch.tensor([[1, 1, 2], [3, 2, 0]]), torch.tensor([1, 1, 2, 3, 2], dtype=torch.int32)
LOSSES = {
    "tensors": lambda x: F.ctc_loss(x, ROWS, torch.tensor([5, 3]), torch.tensor([3, 2])),
    "lists": lambda x: nn.CTCLoss(reduction="none")(x, FLAT, (5, 4), (3, 2)),
    "no alignment": lambda x: torch.ctc_loss(x, ROWS, [3, 5], [3, 3], 4, 2, True),
    "no batch": lambda x: F.ctc_loss(x[:, 0], ROWS[0], torch.tensor(5), torch.tensor(3), reduction="none"),
}


@pytest.mark.parametrize("name", LOSSES)
def test_an_import(agrees, name):
    assert "ctc_loss" in [op.name for op in agrees(LOSSES[name], noise(5, 2, 6)).ops]


@pytest.mark.parametrize("name", LOSSES)
def test_both_eager_kernels_are_pytorchs_even_with_no_log_softmax(client, name):
    x = noise(5, 2, 6).requires_grad_()
    with Shadow(client) as shadow:
        (LOSSES[name](x) * 3).sum().backward()
    assert not shadow.refused
    assert {"ctc_loss", "ctc_loss_backward"} <= set().union(*shadow.lowered.values())


def test_a_recurrent_network_and_its_loss_take_any_length(agrees_at):
    class Recognizer(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm = nn.LSTM(4, 3, bidirectional=True)

        def forward(self, x):
            return F.ctc_loss(self.lstm(x)[0].log_softmax(2), ROWS, [x.shape[0]] * 2, [3, 2])

    agrees_at(untrained(Recognizer), [(4,), (9,)], Spec(("steps", 2, 4)))
