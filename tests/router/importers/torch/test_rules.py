"""Each family's rules against PyTorch. A case makes many calls, since tracing costs more than they do."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import router
from runners.torch.arrays import to_numpy
from tests.models import noise

CASES = {}


def case(*inputs, tolerance=1e-5):
    def register(function):
        CASES[function.__name__] = function, inputs, tolerance
        return function

    return register


X = noise(3, 4, 5)
WHOLE = torch.tensor([[-7, -1, 0, 2, 9]])
IMAGE = noise(2, 4, 7, 9)
VOLUME = noise(1, 2, 5, 6, 7)


@case(X)
def unary(x):
    anywhere = "neg abs sign exp erf erfc sin cos tan tanh sinh cosh asinh atan floor ceil round trunc frac expm1 exp2"
    within_one = "sqrt rsqrt reciprocal log log1p log2 log10 asin acos atanh logit square sinc"
    return (
        [getattr(torch, name)(x) for name in anywhere.split()],
        [getattr(torch, name)(x.sigmoid()) for name in within_one.split()],
        (x.abs() + 1.5).acosh(),
        torch.nan_to_num(x.log(), 3.0),
        x.round(decimals=1),
    )


@case(X * 3)
def activations(x):
    names = "relu relu6 elu selu celu gelu silu mish hardswish hardsigmoid hardtanh softplus softsign logsigmoid"
    return (
        [getattr(F, name)(x) for name in f"{names} leaky_relu tanhshrink softshrink hardshrink".split()],
        (F.gelu(x, approximate="tanh"), F.glu(x, 1), F.prelu(x, x[0, :, 0]), F.threshold(x, 0.5, -2)),
        (x.softmax(1), x.log_softmax(0), F.softmin(x, -1), x.half().softmax(-1, dtype=torch.float32)),
    )


@case(X, X.flip(0))
def binary(x, y):
    return (
        (torch.add(x, y, alpha=2), torch.sub(x, y, alpha=3), 1 - x, 2 / x, 2**x, x**2, x.abs() ** y, x % y, x // y),
        (x.fmod(y), x.atan2(y), x.maximum(y), x.clamp(min=y), x.clamp(-0.5, 0.5), x.lerp(y, 0.3), x.addcmul(x, y)),
        (x.div(y, rounding_mode="trunc"), x.hypot(y), x.logaddexp(y), x.abs().copysign(y), x.xlogy(y.abs())),
    )


@case(WHOLE, WHOLE.int(), X[0], WHOLE > 0)
def promotion(whole, narrow, x, flag):
    return (
        (
            whole + x,
            whole / 2,
            whole * 0.5,
            whole // 2,
            whole % -4,
            whole.fmod(4),
            whole**2,
            whole.sin(),
            whole.floor(),
        ),
        (whole.div(2, rounding_mode="trunc"), whole + narrow, narrow + whole[0, 0], x + x.double()[0, 0], flag + 1),
        (flag + flag, flag * flag, flag * x, flag.sum(), narrow.sum(), narrow.cumsum(1), whole > 1.5, whole == x),
        (
            torch.where(flag, whole, 0.5),
            torch.cat([whole, x]),
            whole.clamp(-0.5, 2.5),
            whole.byte() + 250,
            (x * 3).int(),
        ),
        (
            ~whole,
            ~flag,
            flag & (x > 0),
            flag ^ (x > 0),
            flag | True,
            whole.logical_and(x),
            x.masked_fill(flag, -torch.inf),
        ),
    )


@case(X.bfloat16(), X.half(), tolerance=2e-2)
def half_types(brain, half):
    return brain + half, brain * 0.3, F.layer_norm(brain, (5,)), half @ half.mT, brain.float(), half > 0.1


@case(X, WHOLE)
def reductions(x, whole):
    return (
        (
            x.sum(),
            x.sum((0, -1), keepdim=True),
            x.mean(1),
            x.prod(0),
            x.amax((0, 1)),
            x.min(),
            x.max(1),
            x.min(-1, True),
        ),
        (x.argmax(), x.argmin(1), x.var(), x.var(1, correction=0), x.std(-1), torch.var_mean(x, 0), x.logsumexp(1)),
        (x.norm(), x.norm(1, 1), x.norm(3, 0), x.norm(torch.inf, 2), F.normalize(x), F.cosine_similarity(x, x + 1)),
        (whole.any(), whole.all(1), whole.count_nonzero(), x.cumsum(1), x.topk(2, 1), x.sort(descending=True)),
        (x.argsort(1), x.sum().sum(0), x.aminmax(dim=1), x.cumprod(1), torch.cdist(x, x + 1), x.median(1).values),
    )


@case(X, X.round().long())
def order_statistics(x, whole):
    holes, rows = x.where(x < 1, torch.nan), x.sort().values
    return (
        (x.kthvalue(2), x.kthvalue(1, 0, True), x.msort(), whole.mode(), whole.mode(0, True)),
        (whole.median(1), holes.median(-1), holes.nanmedian(-1), holes.median(), holes.nanmedian(), whole.median()),
        (whole.cummax(1), holes.cummin(-1), whole.cumprod(0), (whole > 0).sort(stable=True, descending=True)),
        (torch.searchsorted(rows, holes), torch.searchsorted(x, x, side="right", sorter=x.argsort())),
        (torch.bucketize(whole, rows[0, 0], out_int32=True), torch.searchsorted(rows[0, 0], 0.25)),
    )


@case(X, torch.tensor([2, 0, 2, 2]))
def reducing_scatters(x, index):
    spread, whole = index[:, None].expand(x.shape), (3 * x).long()
    return (
        [whole.scatter_reduce(1, spread, -whole, how, include_self=False) for how in ("prod", "amin", "amax", "mean")],
        (x.scatter_reduce(1, spread, -x, "amax"), x.scatter(1, spread, 3, reduce="multiply")),
    )


@case(X)
def shapes(x):
    return (
        (
            x.flatten(1),
            x.mT.reshape(-1),
            x[None].squeeze(),
            x.movedim(0, -1),
            x[:1].expand(2, -1, -1),
            x.repeat(2, 1, 2, 3),
        ),
        (
            x[-1],
            x[:, -3:-1],
            x[..., ::2],
            x[5:],
            x.chunk(2, -1),
            x.split([1, 3], 1),
            x.unbind(0),
            torch.stack([x, -x], -1),
        ),
        (x.flip(0, -1), x.roll((1, -2), (0, 2)), x.tril(), x.triu(1), x.diagonal(1, 1, 2), x.diag_embed(), x.rot90()),
        (x.unfold(-1, 3, 2), x.repeat_interleave(2, 1), x.as_strided((2, 3), (5, 2), 1), x.diff(), x.new_ones(2) + 1),
    )


@case(IMAGE)
def padding_and_patches(x):
    return (
        [F.pad(x, (1, 2, 3, 0), mode) for mode in ("constant", "reflect", "replicate", "circular")],
        (F.pad(x, (-1, 2, 1, -2), value=1.5), F.pad(x[0], (2, 1), "reflect"), F.channel_shuffle(x, 2)),
        (
            F.pixel_shuffle(x, 2),
            F.pixel_unshuffle(x[..., :6, :6], 3),
            F.fold(F.unfold(x, 3, padding=1), (7, 9), 3, padding=1),
        ),
    )


@case(X, torch.tensor([-1, 0, -3]), torch.tensor([[2, 0, 1]]))
def indices(x, negative, index):
    fixed = torch.tensor([-1, 1, 0])
    return (
        (
            x[negative],
            x[:, negative],
            x[negative, :, index],
            x[:, index, negative],
            x[fixed, fixed],
            x[:, [0, 1, 2, 3]],
        ),
        (x[torch.arange(3), negative], x.index_select(1, index[0]), x[0].gather(1, index), F.embedding(index, x[0])),
        (
            x[0].scatter(1, index, 2.0),
            x[0].scatter(1, index, x[1]),
            x[0].scatter_add(0, index, x[1]),
            F.one_hot(index, 4),
        ),
        (x.index_add(0, index[0], x), x.index_fill(1, negative, 7), x.take(negative), x.masked_scatter(x > 0, x)),
        (x[0].scatter_reduce(0, index, x[1], "mean", include_self=False), x.index_put((negative,), x, accumulate=True)),
        (
            x[0].scatter_reduce(0, index, x[1], "sum"),
            torch.bucketize(x, torch.tensor([-1.0, 0, 1])),
            torch.isin(index, fixed),
        ),
    )


@case(X, torch.tensor([-1, 0]))
def in_place(x, index):
    y = x.clone()
    y[0] = 1
    y[:, 1:3] *= 2
    y[..., ::2] += x[..., :3]
    y[index, 1] = x[0, :2]
    y[y > 2] = -1
    y.mT[1].relu_()
    y[2].diagonal().zero_()
    z = torch.zeros(4, 6)
    z[:, 1:].copy_(x[1])
    return y, z, x.mul_(2)


@case(X, noise(5, 6))
def products(x, w):
    return (
        (x @ w, x @ w[:, 0], w[0] @ w[1], x @ x.mT, F.linear(x, w.T, w[0]), torch.outer(w[0], w[1]), w @ w[0]),
        (torch.addmm(w[0], x[0], w, beta=2, alpha=3), torch.baddbmm(x[..., :4], x, x.mT, alpha=0.5)),
        (torch.einsum("bij,jk->kbi", x, w), torch.einsum("bij,bkj,j->ik", x, x, w[:, 0]), torch.tensordot(x, w, 1)),
        F.bilinear(x[0], x[1], x.mT @ x),
    )


@case(noise(2, 4, 3, 8), noise(2, 4, 5, 8), noise(3, 5))
def attention(short, long, bias):
    attend = F.scaled_dot_product_attention
    return (
        (attend(short, long, -long), attend(short, long, long, bias), attend(short, long, long, bias > 0, scale=0.1)),
        [attend(query, key, key, is_causal=True) for query, key in [(short, long), (long, short), (long, long)]],
        (attend(short, long[:, :2], long[:, 2:], enable_gqa=True), attend(short, long, long, bias > 9)),
        (
            attend(short[0], long[0], long[0]),
            attend(short[0, 0], long[0, 0], long[0, 0]),
            attend(short[None], long, long),
        ),
    )


@case(IMAGE, VOLUME, noise(4, 2, 3, 2))
def convolutions(x, volume, w):
    return (
        (F.conv2d(x, w, w[:, 0, 0, 0], 2, (1, 2), groups=2), F.conv2d(x[0, :2], w, padding="same", dilation=2)),
        (F.conv1d(x[:, :2, 0], w[..., 0], stride=2), F.conv3d(volume, w[..., None], padding=1)),
        (F.conv_transpose2d(x, w, None, 2, 1, 1, 2), F.conv_transpose1d(x[:, :, 0], w[..., 0], stride=3)),
    )


@case(IMAGE, VOLUME)
def pools(x, volume):
    pooled, places = F.max_pool2d(x, 2, return_indices=True)
    return (
        (
            pooled,
            places,
            F.max_unpool2d(pooled, places, 2, output_size=(7, 9)),
            F.max_pool2d(x, 3, 2, 1, ceil_mode=True),
            F.max_pool1d(x[0], 2),
        ),
        (
            F.avg_pool2d(x, 3, 2, 1, True, False),
            F.avg_pool1d(x[0], 3),
            F.max_pool3d(volume, 2),
            F.avg_pool3d(volume, 3, 2, 1),
        ),
        (F.adaptive_avg_pool2d(x, (3, 4)), F.adaptive_avg_pool1d(x[0], 4), F.adaptive_avg_pool3d(volume, 2)),
        (F.adaptive_max_pool2d(x, (3, 4)), F.adaptive_max_pool1d(x[0], 1), F.lp_pool2d(x, 2, 2)),
    )


@case(IMAGE.round(), VOLUME.round())
def pools_with_ties_and_divisors(x, volume):
    return (
        (F.max_pool3d(volume, (2, 3, 3), 2, 1, 2, True, True), F.adaptive_max_pool2d(x, (3, 4), True)),
        (F.adaptive_max_pool3d(volume[0], (2, 4, 9), True), F.avg_pool2d(x, 3, 2, 1, True, divisor_override=-5)),
    )


@case((IMAGE * 2**55).long() + 1, (VOLUME * 9).long(), (noise(4, 2, 3, 2) * 3).long())
def windows_of_integers(x, volume, w):
    """The elements of ``x`` have more digits than an f64."""
    return (
        (F.conv2d(x, w, w[:, 0, 0, 0], 2, (1, 2), (2, 1), 2), F.conv3d(volume, w[..., None], padding=1)),
        (F.conv_transpose2d(x, w, None, (2, 3), 1, 1, 2, 2), F.conv_transpose1d(x[:, :, 0], w[..., 0], stride=3)),
        (F.max_pool2d(x, 3, 2, 1, 2, True, True), F.max_pool3d(volume, 2)),
        (F.avg_pool2d(x, 3, 2, 1, True, False), F.avg_pool2d(x, 3, 2, 1, True), F.avg_pool3d(volume, 3, 2, 1)),
    )


@case(
    torch.tensor([0.0, -0.0, 1e-45, -1e-38, 0.5, -1, 0.99999994, 2**63, 3e38, -torch.inf, torch.nan]),
    torch.tensor([0, -12, 18, 2**62, 7540113804746346429, 4660046610375530309]),  # The last are Fibonacci numbers.
    tolerance=0,
)
def rare_functions(x, whole):
    return (
        (x.frexp(), (x.double() ** 7).frexp().exponent, x.signbit(), x.angle(), x.fmax(x[:, None]), x.fmin(x[:, None])),
        (whole.gcd(whole[:, None]), whole[:3].lcm(whole[:3, None]), whole.char().gcd(whole.char().flip(0))),
    )


@case(X, torch.tensor([-1, 0, 3]))
def rare_reductions(x, index):
    return (
        (x.logcumsumexp(2), (x * 100).logcumsumexp(1), x.histc(7), x.histc(4, -1, 0.5), F.pdist(x[0], 3)),
        (torch.addbmm(x[0, :, :4], x, x.mT, beta=2, alpha=3), x.put(index, x[:, 0, 0], accumulate=True)),
        (F.embedding(index[1:], x[0].clone(), max_norm=1.5), torch.fft.fft2(x, (6, 3)).real),
        (x.relu().nonzero_static(size=4), (x > 1).nonzero_static(size=30, fill_value=-7)),
        (torch.linspace(x[0, 0, 0], 50, 9, dtype=torch.int64), torch.logspace(index[0], x[0, 0, 1], 4)),
    )


@case(IMAGE, noise(4))
def norms(x, w):
    return (
        (F.layer_norm(x, (7, 9), x[0, 0], x[0, 1]), F.rms_norm(x, (9,), x[0, 0, 0]), F.group_norm(x, 2, w, -w)),
        (F.instance_norm(x, weight=w, bias=-w), F.batch_norm(x, w, w.exp()), F.local_response_norm(x, 3)),
    )


@case(IMAGE, VOLUME, torch.arange(26.0).view(1, 1, 26))
def resizing(x, volume, line):
    return (
        [F.interpolate(x, (11, 4), mode=mode) for mode in ("nearest", "nearest-exact", "bilinear", "bicubic", "area")],
        [F.interpolate(x, scale_factor=1.7, mode=mode) for mode in ("nearest", "bilinear", "bicubic")],
        [F.interpolate(line, size, mode=mode) for size in (22, 44, 46) for mode in ("nearest", "nearest-exact")],
        (
            F.interpolate(x, 12, mode="bilinear", align_corners=True),
            F.interpolate(x, 4, mode="bicubic", antialias=True),
        ),
        (F.interpolate(line, 9, mode="linear"), F.interpolate(volume, 4, mode="trilinear"), F.interpolate(volume, 8)),
        F.grid_sample(x, F.affine_grid(x[:, 0, :2, :3], x.shape, False), align_corners=False),
    )


@case(noise(2, 64))
def spectra(x):
    window = torch.hann_window(16)
    frames, z = torch.stft(x, 16, 4, window=window, return_complex=True), torch.fft.rfft(x, norm="ortho")
    turn = torch.polar(torch.ones(32), torch.arange(32.0))
    return (
        (frames.abs() ** 2, z.real, z.imag, z[:, 1:-1].angle(), torch.fft.irfft(z * z.conj()), torch.fft.fft2(x).real),
        (torch.view_as_real(torch.view_as_complex(x.view(2, 32, 2)) * turn), torch.fft.ifft(z / (z + 9)).imag),
    )


@case(X[0], torch.tensor([3, 0, 1, 1, 2]), torch.tensor([0, 2, 2, 5]))
def bags(weight, words, offsets):
    return (
        (F.embedding_bag(words, weight, offsets), F.embedding_bag(words[:4].view(2, 2), weight, padding_idx=0)),
        F.embedding_bag(words, weight, offsets, mode="sum", per_sample_weights=weight[0], include_last_offset=True),
    )


@case(IMAGE.contiguous(memory_format=torch.channels_last), noise(4, 4, 3, 3))
def channels_last(x, w):
    return x.permute(0, 2, 3, 1).view(-1), F.max_pool2d(F.group_norm(F.conv2d(x, w), 2), 2).flatten(1)


@case(X[0], torch.tensor([1, 0, -100, 4]))
def losses(x, labels):
    return F.cross_entropy(x, labels), F.mse_loss(x, -x), F.binary_cross_entropy_with_logits(x, x.sigmoid())


@case(torch.tensor(1.5), torch.tensor(0))
def no_axes(x, index):
    return (
        (x.sort(), x.topk(1), x.argsort(), x.softmax(0), x.log_softmax(-1), x.max(0), x.median(), x.cumsum(0)),
        (x.gather(0, index), x.index_select(0, index), x.scatter(0, index, 2), x.scatter_add(0, index, x)),
        (x.scatter_reduce(0, index, x, "mean"), x[None].gather(0, index), x.unfold(0, 1, 1), x.flip(0), x.norm()),
        (x.index_add(0, index, x), x.index_fill(0, index, 2), x.take(index), x.roll(1), x.masked_scatter(x > 0, x)),
    )


@case(torch.tensor([-128, -100, 0, 44, 100], dtype=torch.int8), torch.tensor([0, 1, 200], dtype=torch.uint8))
def numbers_out_of_range(x, byte):
    return (
        (x + 300, x * 300, x // 300, x % 300, x.fmod(7), x.fmod(-128), x < 300, x == 300, x.add(100, alpha=3)),
        (x.div(7, rounding_mode="trunc"), x / 300, x.clamp(max=300.0), byte - 2, byte > -1, byte.fmod(7)),
        (byte.masked_fill(byte > 0, -1), torch.full_like(byte, -2), byte.div(7, rounding_mode="trunc")),
    )


@pytest.mark.parametrize("dtype", [torch.float16, pytest.param(torch.bfloat16, marks=pytest.mark.exhaustive)])
def test_half_types_are_rounded_once(dtype, client, as_module):
    def function(x, y, scale):
        return (
            (F.selu(x), F.celu(x, 2), F.softplus(x), F.mish(x), F.logsigmoid(x), x.std(1), x.add(y, alpha=0.25)),
            (torch.addmm(x[0], x, y, beta=0.25, alpha=3), F.bilinear(x, y, x[None]), torch.cdist(x, y)),
            (F.avg_pool3d(x.view(1, 4, 4, 4), 3), x / scale, x.xlogy(y.abs()), x.lerp(y, 0.25)),
        )

    x, y, scale = noise(8, 8).to(dtype), noise(8, 8).flip(0).to(dtype), torch.tensor(1e5)
    found = client.run(router.from_torch(as_module(function), x, y, scale), to_numpy(x), to_numpy(y), scale)
    for ours, exact in zip(sum(found, ()), sum(function(x.double(), y.double(), scale), ()), strict=True):
        limits = torch.finfo(dtype)
        assert ours.dtype.is_half
        np.testing.assert_allclose(ours.numpy().astype(float), exact, rtol=limits.eps * 0.51, atol=1e-6)


@pytest.mark.parametrize("name", CASES)
def test_results_and_dtypes_are_pytorchs(name, agrees):
    function, inputs, tolerance = CASES[name]
    agrees(function, *inputs, tolerance=tolerance)


@pytest.mark.parametrize(("dtype", "end", "rtol"), [(torch.float32, 8, 1e-4), (torch.float64, 25, 1e-9)])
def test_erfc_keeps_its_tail(client, dtype, end, rtol):
    class Erfc(torch.nn.Module):
        def forward(self, x):
            return x.erfc()

    x = torch.cat([torch.linspace(-3, end, 999), torch.tensor([1e9, torch.inf, -torch.inf, torch.nan])]).to(dtype)
    found = client.run(router.from_torch(Erfc(), x), x.numpy()).numpy()
    np.testing.assert_allclose(found, x.double().erfc(), rtol=rtol)
