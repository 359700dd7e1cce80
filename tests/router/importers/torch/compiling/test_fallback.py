"""Ops that we lack run in PyTorch, and the rest of their graph on the runner."""

import pytest
import torch
from torch import nn

import ir
from tests.models import noise
from tests.router.importers.torch.compiling.tools import compiled

X = noise(3, 4)
seen = []


@torch.library.custom_op("opstream_tests::add_noting", mutates_args=["x"])
def add_noting(x: torch.Tensor, amount: float) -> None:
    seen.append(x.clone())
    x += amount


def around_lgamma(x):
    return (x.exp().lgamma() * 2).sum(0)


def around_an_extension(x):
    add_noting(y := x.exp(), 3.0)
    return y * 2


def test_an_unknown_op_warns_once_and_its_neighbours_run_on_the_runner(tmp_path):
    function = compiled(around_lgamma, strict=False, record=tmp_path / "run.ops")
    with pytest.warns(UserWarning, match=r"aten\.lgamma.*test_fallback\.py:\d+.*strict") as warnings:
        found = [function(x) for x in (X, X, X[:2], X[:1])]
    assert len(warnings) == 1
    torch.testing.assert_close(found, [around_lgamma(x) for x in (X, X, X[:2], X[:1])])
    assert [op.name for op in ir.load(tmp_path / "run.ops").ops] == ["exp", "mul", "sum"] * 4


def test_an_extensions_op_runs_once_a_call_and_its_write_counts():
    seen.clear()
    with pytest.warns(UserWarning, match="opstream_tests.add_noting"):
        torch.testing.assert_close(compiled(around_an_extension, strict=False)(X), (X.exp() + 3) * 2)
    torch.testing.assert_close(seen, [X.exp()])


@pytest.mark.parametrize(("function", "name"), [(around_lgamma, "aten.lgamma"), (around_an_extension, "add_noting")])
def test_strict_refuses_on_every_call(function, name):
    for _ in range(2):
        with pytest.raises(ir.UnsupportedOpError, match=rf"{name}.*test_fallback\.py"):
            compiled(function)(X)


def test_gradients_pass_through_an_unknown_op():
    ours, theirs = nn.Parameter(X.clone()), nn.Parameter(X.clone())
    with pytest.warns(UserWarning, match=r"aten\.(lgamma|digamma)"):
        compiled(around_lgamma, strict=False)(ours).sum().backward()
    around_lgamma(theirs).sum().backward()
    torch.testing.assert_close(ours.grad, theirs.grad)


@pytest.mark.filterwarnings("ignore:opstream runs")
@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x * 2,)) + 1,
        lambda x: x[x > 0].exp().sum() + x.nonzero().shape[0],
        lambda x: torch.linalg.svdvals(x * 2) + 1,
        lambda x: (x * 2).to(torch.float8_e4m3fn).float() + 1,
        lambda x: (x * 2).histogram(3).hist + x.max().item(),
    ],
    ids=["cond", "sizes from data", "factorisation", "dtype", "item"],
)
def test_what_has_no_op_of_ours_gives_pytorchs_result(function):
    ours = torch.compile(function, backend="opstream", fullgraph=True)
    for x in (X, -X):
        torch.testing.assert_close(ours(x), function(x))


def test_a_nested_tensor_runs_in_pytorch():
    x = torch.nested.nested_tensor([X, X[:2]], layout=torch.jagged)
    with pytest.warns(UserWarning, match="nested tensor"):
        torch.testing.assert_close(compiled(lambda x: x.sin(), strict=False)(x).values(), x.values().sin())


def test_a_huge_integer_runs_in_pytorch():
    function = compiled(lambda x, n: x + n, strict=False)
    with pytest.warns(UserWarning, match="integer that is too large"):
        assert [function(torch.tensor(1), n).item() for n in (3, 5, 1 << 61, 7)] == [4, 6, (1 << 61) + 1, 8]


def test_random_numbers_are_pytorchs_even_when_strict():
    def function(x):
        return torch.randn_like(x) * x + torch.rand(4) + nn.functional.dropout(x, 0.5) + torch.bernoulli(x.sigmoid())

    def draws(function):
        with torch.random.fork_rng():
            torch.manual_seed(1)
            return [function(x) for x in (X, X, X[:2])]

    torch.testing.assert_close(draws(compiled(function)), draws(function))
