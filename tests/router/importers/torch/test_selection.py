"""Sizes that depend on data, from one saved import, against PyTorch on other data."""

import contextlib
import sys
import types

import numpy as np
import pytest
import torch

import ir
import router
import runners
from tests.detectors import Detector, images, plain_nms, random_boxes
from tests.models import Function


def whole(x):
    return x.long().flatten().abs()


def assigned(x):
    y, mask = x.clone(), x[:, 0] > 0
    y[mask] = x[mask].cumsum(0)
    y[y < 0] *= 3
    y[y == 1] = 7
    return y


def counted(x):
    n = (x > 0).sum().item()
    return torch.arange(n), x.new_ones(n, 2), x.flatten()[:n], x * n


CALLS = {
    "nonzero": lambda x: (x.nonzero(), *torch.where(x > 0), torch.argwhere(x < 0)),
    "masked_select": lambda x: (x.masked_select(x[:, :1] > 0), x[0].masked_select(x < 2)),
    "masks": lambda x: (x[x > 0], x[x.sum(1) > 0, 1:], x[:, x.sum(0) > 0], x[x[:, 0] > 0, torch.tensor([1])]),
    "a constant mask": lambda x: x[:, torch.tensor([True, False, True])],
    "one mask twice": lambda x: x[x > 0] * (x + 1)[x > 0],
    "ops on a selection": lambda x: torch.cat([x[x[:, 0] > 0] @ x[:1].T, x[:, :1]]).softmax(0)[:3],
    "assignments": assigned,
    "unique": lambda x: x.unique(return_inverse=True, return_counts=True),
    "unique rows": lambda x: (x > 0).int().unique(return_inverse=True, dim=0),
    "unique_consecutive": lambda x: x.unique_consecutive(return_counts=True),
    "unique_consecutive columns": lambda x: (x > 0).int().unique_consecutive(False, True, -1),
    "bincount": lambda x: (whole(x).bincount(), whole(x).bincount(x.flatten(), minlength=2)),
    "repeat_interleave": lambda x: x.flatten().repeat_interleave(whole(x)),
    "item": counted,
    "a negative item": lambda x: x * x[0, 0].long().item() + x[0, 1].item(),
    "a slice from an item": lambda x: (x[(n := (x[:, 0] > 0).sum().item()) :], x[-n:]),
    "masked_scatter of a selection": lambda x: x.masked_scatter(x > 0, x[x > 0].flip(0)),
    "arange up to a tensor": lambda x: torch.arange(whole(x).max()),
}


def saved(module, *examples):
    return ir.loads(ir.dumps(router.from_torch(module, *examples)))


def assert_close(found, expected):
    for one, wanted in zip(found, expected, strict=True) if isinstance(expected, tuple) else [(found, expected)]:
        np.testing.assert_allclose(one.numpy(), wanted.detach().numpy(), 1e-5, 1e-5, strict=True)


@pytest.mark.parametrize("rows", [6, pytest.param(ir.Dim("rows", 2), marks=pytest.mark.exhaustive)], ids=str)
@pytest.mark.parametrize("name", CALLS)
def test_on_other_data(client, name, rows):
    graph, random = saved(Function(CALLS[name]), ir.Spec((rows, 3))), torch.Generator().manual_seed(0)
    shapes = [(6, 3)] * 3 if isinstance(rows, int) else [(2, 3), (6, 3), (50, 3)]
    for x in [*(torch.randint(-2, 3, shape, generator=random).float() for shape in shapes), -torch.ones(6, 3)]:
        assert_close(client.run(graph, x), CALLS[name](x))


@pytest.mark.parametrize("rows", [6, pytest.param(ir.Dim("rows", 2), marks=pytest.mark.exhaustive)], ids=str)
@pytest.mark.parametrize(
    "function", [lambda x: torch.arange(x.abs().sum() / 4)[1:].repeat(2), lambda x: x.quantile(0.3, 1)]
)
def test_what_only_later_releases_of_pytorch_trace(agrees_at, function, rows):
    is_old = torch.__version__ < "2.12"
    with pytest.raises(router.CaptureError, match="cannot trace") if is_old else contextlib.nullcontext():
        agrees_at(function, [(2,), (6,), (50,)], ir.Spec((rows, 3)))


def test_what_the_trace_assumed_of_the_data_is_checked(client):
    def few(x):
        torch._check((chosen := x[x > 0]).shape[0] <= 2)
        return chosen if chosen.shape[0] <= 2 else -chosen

    graph = saved(Function(few), ir.Spec((4,)))
    assert client.run(graph, [1.0, 0, 0, 2]).tolist() == [1, 2]
    with pytest.raises(router.CaptureError, match="count=3 does not suit an assertion"):
        client.run(graph, [1.0, 3, 0, 2])


def test_a_squeeze_that_would_change_the_rank_is_refused(client):
    graph = saved(Function(lambda x: x.nonzero().squeeze()), ir.Spec((4,)))
    assert client.run(graph, [1.0, 0, 0, 2]).tolist() == [0, 3]
    with pytest.raises(router.CaptureError, match="count=1 does not suit"):
        client.run(graph, [1.0, 0, 0, 0])


def test_negative_repeats_are_an_error(client):
    graph = saved(Function(torch.repeat_interleave), ir.Spec((2,), "i64"))
    with pytest.raises(runners.ExecutionError, match="the size total"):
        client.run(graph, [3, -1])


def test_a_branch_on_it_is_refused():
    with pytest.raises(router.CaptureError, match="data-dependent"):
        router.from_torch(Function(lambda x: x if len(x[x > 0]) else -x), ir.Spec((4,)))


def test_the_remedies_for_an_op_that_branches_on_it_are_named_and_work(client):
    def rolled(x):
        torch._check((rows := x[x > 0]).shape[0] > 0)
        return rows.roll(1)

    with pytest.raises(router.CaptureError, match=r"data-dependent; use one mask.*torch\._check"):
        router.from_torch(Function(lambda x: x[x > 0].roll(1)), ir.Spec((4,)))
    assert client.run(saved(Function(rolled), ir.Spec((4,))), [1.0, 0, 3, 2]).tolist() == [2, 1, 3]


@pytest.mark.parametrize("runner", ["numpy", "torch"])
def test_a_detector_gives_its_boxes(runner):
    model = Detector()
    graph, counts = saved(model, ir.Spec((1, 3, 64, 64))), set()
    with router.Client(runner) as client:
        for image in images():
            expected = model(image)
            assert_close(client.run(graph, image), expected)
            counts.add(len(expected[0]))
    assert len(counts) > 2
    assert 0 in counts


def test_torchvisions_batched_nms_is_traced_though_it_branches_on_the_count(client, monkeypatch):
    def batched_nms(boxes, scores, idxs, iou_threshold):
        classes = [torch.where(idxs == label)[0] for label in idxs.unique()]
        kept = torch.cat([idxs[:0], *(at[plain_nms(boxes[at], scores[at], iou_threshold)] for at in classes)])
        return kept[scores[kept].argsort(descending=True)]

    def detect(rows):
        rows = rows[rows[:, 4] > 0.5]
        return rows[batched_nms(rows[:, :4], rows[:, 4], rows[:, 5].long(), 0.3)]

    code = batched_nms.__code__
    monkeypatch.setitem(sys.modules, "torchvision.ops", types.SimpleNamespace(batched_nms=batched_nms))
    graph = saved(Function(detect), ir.Spec((60, 6)))
    assert batched_nms.__code__ is code
    for most in (1, 0.4):
        columns = torch.from_numpy(random_boxes(60)), torch.linspace(0, most, 60), torch.arange(60) % 3
        assert_close(client.run(graph, rows := torch.column_stack(columns)), detect(rows))
