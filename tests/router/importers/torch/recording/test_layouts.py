"""The ops that read and write a view, against PyTorch's own views."""

import random

import numpy as np
import pytest
import torch

import router
from router.importers.torch.recording.layouts import layout_of, reading, writing


def random_view(x, draw):
    for _ in range(draw.randint(0, 4)):
        if not x.ndim:
            x = x[None]
        dim, size = (dim := draw.randrange(x.ndim)), x.shape[dim]
        start = draw.randrange(size)
        match draw.choice(["slice", "slice", "select", "permute", "view", "expand", "unfold", "diagonal"]):
            case "slice":
                x = x[(slice(None),) * dim + (slice(start, draw.randint(start + 1, size), draw.randint(1, 3)),)]
            case "select":
                x = x.select(dim, start)
            case "permute":
                x = x.permute(draw.sample(range(x.ndim), x.ndim))
            case "view":
                x = x.view(-1) if x.is_contiguous() else x.unflatten(dim, (2, -1) if size % 2 == 0 else (1, -1))
            case "expand":
                x = x.unsqueeze(dim).expand(*x.shape[:dim], draw.randint(1, 3), *x.shape[dim:])
            case "unfold":
                x = x.unfold(dim, start + 1, draw.randint(1, 3))
            case "diagonal" if x.ndim > 1:
                x = x.diagonal(0, *draw.sample(range(x.ndim), 2))
    return x


@pytest.mark.parametrize("seed", range(4))
def test_any_view_of_any_dense_tensor_is_read_and_written_as_in_pytorch(seed):
    draw, client = random.Random(seed), router.Client()
    for _ in range(200):
        shape = [draw.choice([1, 2, 3, 4, 6]) for _ in range(draw.randint(0, 4))]
        memory = torch.arange(3 + np.prod(shape, dtype=int))[3:].view(shape)
        base = memory.permute(draw.sample(range(len(shape)), len(shape)))
        view, old = random_view(draw.choice([base, memory]), draw), base.numpy().copy()
        layouts = layout_of(base), layout_of(view)
        assert layouts[0].contains(layouts[1])
        np.testing.assert_array_equal(client.run(reading(*layouts), old).numpy(), view.numpy(), strict=True)

        source = -view.clone()  # Elements that share an address get the same value.
        np.lib.stride_tricks.as_strided(view.numpy())[...] = source.numpy()
        new = client.run(writing(*layouts), old, source.numpy())
        np.testing.assert_array_equal(new.numpy(), base.numpy(), strict=True)


@pytest.mark.parametrize(
    ("view", "names"),
    [
        (lambda x: x.detach()[:], []),
        (lambda x: x.view(6, 4), ["reshape"]),
        (lambda x: x.transpose(0, 2).transpose(0, 1), ["permute"]),
        (lambda x: x[:, 1:], ["slice"]),
        (lambda x: x.view(2, 3, 2, 2).transpose(1, 2), ["reshape", "permute"]),
    ],
)
def test_a_common_view_takes_few_ops(view, names):
    x = torch.zeros(2, 3, 4)
    assert [op.name for op in reading(layout_of(x), layout_of(view(x))).ops] == names


def test_what_a_stream_cannot_hold_has_no_layout():
    x = torch.ones(2, 2)
    nested = torch.nested.nested_tensor([x], layout=torch.jagged)
    odd = [x.to_sparse(), x.to("meta"), x.to(torch.float8_e5m2), x.cfloat().conj(), nested]
    assert list(map(layout_of, odd)) == [None] * 5
    assert layout_of(x.cfloat().T) == layout_of(torch.view_as_real(x.cfloat().T))
