"""The paths of the window kernels that small samples miss: many blocks, many channels, huge options, NaN."""

import random
import tracemalloc

import numpy as np
import pytest
import torch
from torch.nn import functional

from router import Client, ops


@pytest.fixture
def client(cpu_runner):
    with Client(cpu_runner) as client:
        yield client


def upload(client, tensor, channels_last):
    array = tensor.detach().numpy()
    if not channels_last:
        return client.tensor(array)
    return ops.permute(client.tensor(np.moveaxis(array, 1, -1).copy()), (0, array.ndim - 1, *range(1, array.ndim - 1)))


def normal(*shape, spoil=None):
    tensor = torch.randn(shape, dtype=torch.float64)
    if spoil is not None:
        tensor.view(-1)[torch.randint(tensor.numel(), ())] = spoil
    return tensor.requires_grad_()


def assert_same(ours, theirs):
    for found, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(found.numpy(), expected.detach().numpy(), rtol=0, atol=1e-9, strict=True)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize(("groups", "ins", "outs"), [(1, 3, 2), (2, 16, 17), (16, 1, 1), (3, 1, 2), (1, 17, 40)])
@pytest.mark.parametrize("transposed", [False, True])
def test_convs_agree_with_pytorch_in_blocks_of_any_size(client, monkeypatch, transposed, groups, ins, outs, seed):
    torch.manual_seed(seed)
    draw, rank = random.Random(f"{seed} {groups} {ins}"), 1 + seed % 3
    monkeypatch.setattr("runners.numpy.conv.SCRATCH_BYTES", draw.choice([4_000, 40_000, 8 << 20]))
    kernel, stride, dilation, padding, sizes = (
        [draw.randint(*bounds) for _ in range(rank)]
        for bounds in [(1, 3), (1, draw.choice([1, 4])), (1, 2), (0, 2), (5, 7)]
    )
    x = normal(2, groups * ins, *sizes, spoil=draw.choice([None, np.nan, np.inf]))
    weight = normal(groups * ins, outs, *kernel) if transposed else normal(groups * outs, ins, *kernel)
    name, bias = f"conv{'_transpose' * transposed}{rank}d", normal(groups * outs)
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    out = getattr(functional, name)(x, weight, bias, **options)
    grad = normal(*out.shape)
    inputs = [upload(client, tensor, tensor.ndim > 1 and draw.random() < 0.5) for tensor in (x, weight, bias, grad)]
    assert_same([getattr(ops, name)(*inputs[:3], **options)], [out])
    assert_same(getattr(ops, f"{name}_backward")(*inputs, **options), torch.autograd.grad(out, (x, weight, bias), grad))


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("spoil", [None, np.nan, np.inf])
@pytest.mark.parametrize("size", [(3, 150), (101, 7)])
def test_resampling_keeps_nan_and_infinity_local(client, size, spoil, channels_last):
    torch.manual_seed(0)
    x, grad = normal(2, 3, 40, 70, spoil=spoil), normal(2, 3, *size, spoil=spoil)
    ours, our_grad = upload(client, x, channels_last), upload(client, grad, channels_last)
    out = functional.adaptive_avg_pool2d(x, size)
    found = ops.adaptive_avg_pool2d(ours, size), ops.adaptive_avg_pool2d_backward(ours, our_grad)
    assert_same(found, (out, *torch.autograd.grad(out, x, grad)))
    for mode in ("bilinear", "bicubic"):
        out = functional.interpolate(x, size, mode=mode)
        found = ops.interpolate(ours, size, mode=mode), ops.interpolate_backward(ours, our_grad, size, mode=mode)
        assert_same(found, (out, *torch.autograd.grad(out, x, grad)))


@pytest.mark.parametrize("has_mask", [False, True])
def test_deform_conv_agrees_with_grid_sample_in_many_blocks(client, monkeypatch, has_mask):
    monkeypatch.setattr("runners.numpy.deform_conv.SCRATCH_BYTES", 60_000)
    monkeypatch.setattr("runners.numba.deform_conv._BLOCK_BYTES", 3_000)
    torch.manual_seed(0)
    x, offset, weight, bias = normal(2, 6, 5, 7), normal(2, 36, 3, 5), normal(4, 3, 2, 3), normal(4)
    mask, grad = normal(2, 18, 3, 5) if has_mask else None, normal(2, 4, 3, 5)
    (tap_y, tap_x), (row, column) = np.indices((2, 3)).reshape(2, 6, 1, 1), np.indices((3, 5))
    base = torch.from_numpy(np.stack([2 * row + tap_y - 1, column + 2 * tap_x - 1], -1))
    places = offset.reshape(6, 6, 2, 3, 5).movedim(2, -1) + base
    grid = (places / torch.tensor([2, 3]) - 1).flip(-1).reshape(6, 6, 15, 2)
    columns = functional.grid_sample(x.reshape(6, 2, 5, 7), grid, align_corners=True)
    columns = columns * mask.reshape(6, 1, 6, 15) if has_mask else columns
    out = (weight.reshape(2, 2, 18) @ columns.reshape(2, 2, 18, 15)).reshape(2, 4, 3, 5) + bias[:, None, None]

    tensors = (x, offset, weight, mask, bias)
    inputs = [None if tensor is None else upload(client, tensor, tensor.ndim > 1) for tensor in (*tensors, grad)]
    options = {"stride": (2, 1), "padding": 1, "dilation": (1, 2), "weight_groups": 2, "offset_groups": 3}
    assert_same([ops.deform_conv2d(*inputs[:5], **options)], [out])
    found = [tensor for tensor in ops.deform_conv2d_backward(*inputs, **options) if tensor is not None]
    assert_same(found, torch.autograd.grad(out, [tensor for tensor in tensors if tensor is not None], grad))


def test_huge_options_cost_nothing(client):
    x, huge = client.tensor(np.arange(1.0, 10).reshape(1, 1, 3, 3)), 1 << 30
    out = ops.conv2d(x, np.ones((1, 1, 2, 2)), padding=huge, stride=huge)
    assert out.numpy().tolist() == [[[[0, 0, 0], [0, 1 + 2 + 4 + 5, 0], [0, 0, 0]]]]
    options = {"kernel_size": huge, "padding": huge // 2}
    assert [tensor.item() for tensor in ops.max_pool2d_with_indices(x, **options)] == [9, 8]
    assert ops.avg_pool2d(x, **options, count_include_pad=False).item() == 5
    assert (ops.avg_pool2d_backward(x, np.ones((1, 1, 1, 1)), **options).numpy() == 1 / huge**2).all()


def test_long_sums_keep_their_precision(client):
    x = client.tensor(np.full((1, 2, 1_000_000), 0.1, np.float32))
    for out in (ops.adaptive_avg_pool1d(x, 1), ops.adaptive_avg_pool1d(x, 3), ops.avg_pool1d(x, 400_000)):
        np.testing.assert_allclose(out.numpy(), 0.1, rtol=1e-5)
    np.testing.assert_allclose(ops.conv1d_bias_backward(x, np.zeros(2, np.float32), x).numpy(), 1e5, rtol=1e-4)


def test_convs_unfold_a_block_at_a_time(client):
    x, weight = client.ones((1, 16, 128, 128)), client.ones((2, 16, 11, 11))  # All patches would take 127 MB.
    grad = client.ones((1, 2, 128, 128))
    tracemalloc.start()
    try:
        results = ops.conv2d(x, weight, padding=5), ops.conv2d_backward(x, weight, None, grad, padding=5)
        client.sync()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert results[0].numpy().max() == 16 * 11 * 11
    assert peak < 20e6
