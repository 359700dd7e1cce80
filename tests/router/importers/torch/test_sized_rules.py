"""The rules at named sizes: one import of a case, against PyTorch at sizes that it was not traced with."""

import math

import pytest
import torch
from torch.nn import functional as F

import ir
import router
from ir import Dim, Spec
from runners.torch.arrays import OUR_DTYPES
from tests.router.importers.torch.test_rules import CASES

ANY = [(1, 1, 1, 1), (2, 3, 5, 4), (1, 7, 2, 3), (5, 1, 3, 1)]
LARGER = [(1, 4, 4, 4), (3, 7, 9, 5), (2, 26, 5, 8)]

# For cases of test_rules: each input's axes, with _ for one that keeps its size, and the sizes to try.
NAMED = {
    "unary": (["a b c"], ANY),
    "activations": (["a _ c"], ANY),
    "binary": (["a b c", "a b c"], ANY),
    "promotion": (["_ c", "_ c", "b c", "_ c"], ANY),
    "half_types": (["a b _", "a b _"], ANY),
    "padding_and_patches": (["a _ _ _"], ANY),
    "indices": (["_ _ c", "_", "_ _"], [(3,), (8,)]),
    "order_statistics": (["a _ _", "a _ _"], ANY),
    "reducing_scatters": (["a _ c", "_"], ANY),
    "attention": (["a _ q d", "a _ k d", "q k"], ANY),
    "convolutions": (["a _ h w", "a _ d h w", "_ _ _ _"], LARGER),
    "pools": (["a _ _ _", "a _ d h w"], LARGER),
    "pools_with_ties_and_divisors": (["a _ h w", "a _ d h w"], [(1, 5, 5, 5), (2, 9, 6, 7)]),
    "windows_of_integers": (["a _ h w", "a _ d h w", "_ _ _ _"], [(1, 7, 7, 5), (2, 10, 9, 7)]),
    "norms": (["a _ _ _", "_"], ANY),
    "losses": (["a _", "a"], ANY),
    "numbers_out_of_range": (["a", "b"], ANY),
}
SIZED = {}


def sized(sizes, *specs):
    def register(function):
        SIZED[function.__name__] = function, sizes, specs
        return function

    return register


X = Spec(("a", Dim("b", max=40), "c"))
IMAGE = Spec(("a", 4, "h", "w"))


@sized(ANY, X)
def reductions(x):
    return (
        (x.sum(), x.prod(0), x.max(1), x.argmax(), x.var(1, correction=0), x.logsumexp(1), x.norm(3, 0), x.cumsum(1)),
        (x.logcumsumexp(1), x.histc(3), F.pdist(x[0]), torch.addbmm(x[0, :, :1], x, x.mT)),
        (x.sort(), x.median(1).values, x.median(), x.cumprod(1), torch.cdist(x, x + 1), F.layer_norm(x, x.shape[1:])),
        (x.cumprod(0), x.cummax(1), x.nanmedian(1), torch.searchsorted(x[0, :, 0].msort(), x), x.mode(1).values),
    )


@sized(ANY, X)
def shapes(x):
    return (
        (x.flatten(1), x.movedim(0, -1), x[:1].expand(2, -1, -1), x.repeat(2, 1, x.shape[0], 3), x[None].squeeze(0)),
        (x[:, -3:-1], x[..., 1::3], x[5:], x[-2:1], x[-1], x[: math.ceil(x.shape[0] / 3)], x[: max(1, x.shape[0] - 2)]),
        (x.split([1, x.shape[1] - 1], 1), x.roll((1, -2), (0, 2)), x.flip(0), x.tril(), x.triu(1), x.rot90(), x.diff()),
        (x.diagonal(1, 1, 2), x.diagonal(-2, 2, 0), x.diag_embed(), x.repeat_interleave(2, 1)),
        (F.pad(x, (0, -x.shape[2] % 4)), F.pad(x, (0, 4 - x.shape[2])), x.masked_scatter(x > 0, x), x.take(x.argmax())),
    )


@sized([(1, 1, 3), (2, 5, 4), (4, 2, 7)], X)
def writes(x):
    y = x.clone()
    y[0] = 1
    y[-1, 1:3] = 2
    y[-2:] *= 3
    y[..., ::2] = 4
    y[y < 0] = 5
    y[0].diagonal().zero_()
    return y, x.unfold(-1, 3, 2)


@sized(ANY, X)
def sizes_as_values(x):
    n = x.shape[0]
    return (
        (x * n, x / n, x * n**-0.5, x + 1 / n, x > n / 4, x.clamp(max=1 / n), x.masked_fill(x > 0, n), torch.tensor(n)),
        (torch.eye(n), torch.linspace(-1, n, x.shape[1]), torch.arange(n, 0, -2), torch.full((n, 2), n / 2)),
        (torch.arange(n, 0, -1.0), torch.add(x, x, alpha=n), torch.sub(x, 2, alpha=1 / n)),
        x[torch.arange(n), x[:, :, 0].argmax(1)],
    )


@sized(ANY, Spec(("a", "b", 4)))
def products(x):
    z = torch.fft.rfft(x[0])
    return (
        (x @ x.mT, x @ x[0, 0], torch.baddbmm(x, x @ x.mT, x, alpha=0.5), F.bilinear(x, x, torch.ones(2, 4, 4))),
        (torch.einsum("bij,bkj,j->ik", x, x, x[0, 0]), torch.einsum("...ii", x @ x.mT)),
        torch.view_as_real(torch.einsum("ij,ik->jk", z, z + 1)),
    )


@sized(ANY, X)
def spectra(x):
    return torch.fft.irfft(torch.fft.rfft(x, norm="ortho"), x.shape[-1]), torch.view_as_real(torch.fft.fft2(x))


@sized(LARGER, IMAGE)
def images(x):
    return (
        [F.pad(x, (1, 2, 3, 0), mode) for mode in ("reflect", "replicate", "circular")],
        (F.max_pool2d(x, 3, 2, 1, ceil_mode=True), F.avg_pool2d(x, 3, 2, 1, True, False), F.max_pool1d(x[0], 3, 2, 1)),
        (F.adaptive_avg_pool2d(x, (3, 4)), F.adaptive_max_pool2d(x, (3, 4)), F.group_norm(x, 2), F.instance_norm(x)),
    )


@sized(ANY, Spec((2, 4, "h", "w")))
def patches(x):
    return F.pixel_shuffle(x, 2), F.fold(F.unfold(x, 3, padding=1), x.shape[2:], 3, padding=1)


@sized(LARGER, IMAGE)
def resizing(x):
    modes = "nearest", "nearest-exact", "bilinear", "bicubic"
    return (
        [F.interpolate(x, (11, 22), mode=mode) for mode in modes],
        [F.interpolate(x, scale_factor=2, mode=mode) for mode in modes],
        (F.interpolate(x, scale_factor=3), F.interpolate(x, scale_factor=0.5), F.interpolate(x.mT, x.shape[2:])),
        F.interpolate(x[None], scale_factor=2, mode="trilinear"),
    )


@pytest.mark.parametrize("name", NAMED)
def test_a_case_for_fixed_sizes_holds_at_others(name, agrees_at):
    (function, inputs, tolerance), (axes, sizes) = CASES[name], NAMED[name]
    specs = [
        Spec(
            [size if key == "_" else key for key, size in zip(keys.split(), x.shape, strict=True)], OUR_DTYPES[x.dtype]
        )
        for keys, x in zip(axes, inputs, strict=True)
    ]
    agrees_at(function, sizes, *specs, tolerance=tolerance)


@pytest.mark.parametrize("name", SIZED)
def test_results_are_pytorchs_at_other_sizes(name, agrees_at):
    function, sizes, specs = SIZED[name]
    agrees_at(function, sizes, *specs)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x.as_strided((2, 2), (1, 1)), "as_strided.*not imported for named sizes"),
        (lambda x: x * (x.shape[0] > 2), "a comparison of sizes"),
        (lambda x: F.interpolate(x, scale_factor=1.7), "floats that round"),
        (lambda x: F.interpolate(x, scale_factor=1.5), "must be whole"),
        (lambda x: F.interpolate(x, 4, mode="bicubic", antialias=True), "antialiasing"),
    ],
)
def test_what_needs_numbers_is_refused(function, reason, as_module):
    with pytest.raises(ir.UnsupportedOpError, match=reason):
        router.from_torch(as_module(function), IMAGE)


def test_a_smooth_resize_by_a_fraction_takes_only_sizes_that_it_divides(agrees_at):
    graph = agrees_at(lambda x: F.interpolate(x, scale_factor=0.5, mode="bilinear"), [(1, 2, 6)], IMAGE)
    with pytest.raises(router.CaptureError, match="h=7"):
        graph.with_sizes(h=7)
