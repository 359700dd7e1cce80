import functools

import numpy as np
import pytest
import torch

import ir
import router
from ir.dim import dims_in, evaluate
from ir.tree import Tree, map_leaves
from runners.torch.arrays import DTYPES, to_numpy
from tests.models import Function


def tensors_of(result):
    leaves = []
    Tree.of(result, leaves)
    return [leaf for leaf in leaves if isinstance(leaf, torch.Tensor | router.Tensor)]


def example_for(spec, sizes):
    """Floats are noise. Integers are 0 or 1, to suit ids and masks. No mask hides the start of a row."""
    if not isinstance(spec, ir.Spec):
        return spec
    shape = [evaluate(size, sizes) for size in spec.shape]
    values = torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))
    if not spec.dtype.is_float:
        values = values > -0.5
        values[..., :1] = spec.dtype is not ir.DType.BOOL
    return values.to(DTYPES[spec.dtype])


def assert_replays_match(client, graph, module, args, kwargs, tolerance):
    inputs = {name: value for name, value in kwargs.items() if tensors_of(value)}
    ours = tensors_of(client.run(graph, *map_leaves(to_numpy, args), **inputs))
    with torch.no_grad():
        theirs = tensors_of(module(*map_leaves(torch.clone, args), **kwargs))
    assert len(ours) == len(theirs) > 0
    for position, (found, tensor) in enumerate(zip(ours, theirs, strict=True)):
        label = f"result {position} for {[tuple(one.shape) for one in tensors_of((args, kwargs))]}"
        assert f"torch.{found.dtype.numpy.name}" == str(tensor.dtype), label
        expected = tensor.detach().double().numpy()
        bound = tolerance * np.abs(expected[np.isfinite(expected)]).max(initial=0) * tensor.is_floating_point()
        np.testing.assert_allclose(
            found.numpy().astype(float), expected, rtol=0, atol=bound, strict=True, err_msg=label
        )


@pytest.fixture
def as_module():
    return Function


@pytest.fixture
def agrees(client, tmp_path):
    """Imports, saves, loads and replays a module or function, holds each result against PyTorch's, and gives the graph.

    Errors are relative to a result's largest finite magnitude.
    """

    def check(module, *args, tolerance=1e-5, **kwargs):
        module = module if isinstance(module, torch.nn.Module) else Function(module)
        router.from_torch(module, *args, **kwargs).save(tmp_path / "model.ops")
        graph = ir.load(tmp_path / "model.ops")
        assert_replays_match(client, graph, module, args, kwargs, tolerance)
        return graph

    return check


@pytest.fixture
def agrees_at(client, tmp_path):
    """Imports a module or function once, with specs, and holds its saved graph against PyTorch at each of ``sizes``.

    Each of those has a number for every name, in the order in which the specs have them.
    """

    def check(module, sizes, *args, tolerance=1e-5, **kwargs):
        module = module if isinstance(module, torch.nn.Module) else Function(module)
        router.from_torch(module, *args, **kwargs).save(tmp_path / "model.ops")
        graph = ir.load(tmp_path / "model.ops")
        for numbers in sizes:
            named = dict(zip(dims_in(args, list(kwargs.values())), numbers, strict=False))
            given = map_leaves(functools.partial(example_for, sizes=named), (args, kwargs))
            assert_replays_match(client, graph, module, *given, tolerance)
        return graph

    return check
