"""Random ops have PyTorch's distributions, and draw from the graph's seed."""

import numpy as np
import pytest
import torch
from torch.distributions import Categorical, Normal
from torch.nn import functional

import ir
import router
from tests.distributions import COUNT, assert_drawn_alike
from tests.models import Function

WEIGHTS = torch.tensor([0.0, 1, 2, 0, 5])

DRAWS = {
    "rand": lambda x: torch.rand(x.shape),
    "randn": lambda x: torch.randn(x.shape) + torch.randn_like(x),  # Equal draws would have twice the deviation.
    "in place": lambda x: x.clone().uniform_(-3, 2) + x.clone().normal_(1, 2) + x.clone().exponential_(2),
    "normal": lambda x: torch.normal(x, 3.0) + torch.normal(2.0, x) + torch.normal(-1.0, 0.5, x.shape),
    "randint": lambda x: torch.randint(5, x.shape) + torch.randint(-9, -3, x.shape) + torch.randint_like(x, 2, 4),
    "low bits of a wide randint": lambda x: torch.randint(2**62, x.shape) % 64,
    "the widest randint": lambda x: torch.randint(-(2**63), 2**63 - 1, x.shape) // 2**58,
    "distributions": lambda x: Normal(x, 2.0).rsample() + 5 * Categorical(WEIGHTS * x[:, None]).sample(),
    "randperm": lambda x: (torch.randperm(COUNT) - torch.arange(COUNT)).abs(),
    "bernoulli": lambda x: torch.bernoulli(x / 4) + 2 * x.clone().bernoulli_(0.7),
    "multinomial": lambda x: torch.multinomial(WEIGHTS * x[0], COUNT, replacement=True),
    "without replacement": lambda x: (torch.multinomial(WEIGHTS * x[:, None], 2) * torch.tensor([5, 1])).sum(1),
    "dropout": lambda x: functional.dropout(x, 0.3),
    "dropout2d": lambda x: functional.dropout2d(x.view(1, -1, 1, 1).expand(1, -1, 2, 2), 0.25).sum((0, 2, 3)),
    "rrelu": lambda x: functional.rrelu(-x, training=True),
    "gumbel_softmax": lambda x: functional.gumbel_softmax(WEIGHTS * x[:, None])[:, 2],
    "attention": lambda x: functional.scaled_dot_product_attention(*[x.view(-1, 1, 4, 1)] * 3, dropout_p=0.5),
}


@pytest.mark.parametrize("name", DRAWS)
def test_the_distribution_is_pytorchs(client, name):
    x = torch.ones(COUNT)
    graph = ir.loads(ir.dumps(router.from_torch(Function(DRAWS[name]), x)))
    with torch.random.fork_rng():
        torch.manual_seed(0)
        expected = DRAWS[name](x).numpy()
    assert_drawn_alike(client, graph, x, expected)


def test_the_numbers_are_our_generators_at_any_size_and_on_any_runner():
    graph = router.from_torch(Function(torch.randn_like), ir.Spec(("n",)))
    for runner, size in (("numpy", 3), ("torch", 8)):
        with router.Client(runner) as client:
            expected = router.ops.normal(client.tensor(7), (size,))
            np.testing.assert_array_equal(client.run(graph, np.zeros(size, np.float32), 7), expected)


def test_an_argument_called_seed_keeps_its_name(client):
    class Noisy(torch.nn.Module):
        def forward(self, seed):
            return seed + torch.rand(2)

    graph = router.from_torch(Noisy(), torch.zeros(2))
    assert list(graph.inputs) == ["seed", "seed_2"]
    assert (client.run(graph, seed=[5.0, 5.0], seed_2=3).numpy() >= 5).all()


def test_a_weight_called_seed_keeps_its_name(client):
    class Noisy(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.seed = torch.nn.Parameter(torch.full((2,), 5.0))

        def forward(self, x):
            return torch.rand(2) + x + self.seed

    graph = router.from_torch(Noisy(), torch.zeros(2))
    assert (list(graph.inputs), list(graph.constants)) == (["x", "seed_2"], ["seed"])
    assert (client.run(graph, [1.0, 1.0], seed_2=3).numpy() >= 6).all()


def test_map_takes_a_dict_for_the_only_argument_beside_the_seed(client):
    graph, batch = router.from_torch(Function(lambda x: x["a"] + torch.rand(2)), {"a": torch.ones(2)}), {"a": [1, 2]}
    first, second = router.map(graph, [batch, (batch, 5)])
    np.testing.assert_array_equal(first, client.run(graph, batch))
    np.testing.assert_array_equal(second, client.run(graph, batch, seed=5))


def test_a_model_in_training_mode_has_state_a_seed_and_a_gradient(client, caplog):
    model = torch.nn.Sequential(torch.nn.BatchNorm1d(50, affine=False), torch.nn.Dropout(0.5))
    x = torch.randn(8, 50, generator=torch.Generator().manual_seed(0))
    step = router.stateful(router.from_torch(model, x), client)
    assert "call eval() first" in caplog.text
    first, second = step(x).numpy(), step(x, seed=1).numpy()
    np.testing.assert_allclose(first[first != 0], 2 * model[0](x).numpy()[first != 0], 1e-4)
    assert 0.3 < ((first == 0) != (second == 0)).mean() < 0.7

    dropout = router.from_torch(model[1], x)
    gradient = router.grad(lambda x: client.run(dropout, x).sum())(client.tensor(x))
    np.testing.assert_array_equal(gradient, 2 * (first != 0))


def test_another_distribution_is_refused():
    with pytest.raises(ir.UnsupportedOpError, match=r"poisson.*draw the numbers outside the model"):
        router.from_torch(Function(torch.poisson), torch.ones(3))
