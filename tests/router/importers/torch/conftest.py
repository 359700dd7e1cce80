import numpy as np
import pytest
import torch

import ir
import router
from ir.tree import Tree, map_leaves
from runners.torch.arrays import to_numpy
from tests.models import Function


def tensors_of(result):
    leaves = []
    Tree.of(result, leaves)
    return [leaf for leaf in leaves if isinstance(leaf, torch.Tensor | router.Tensor)]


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
        inputs = {name: value for name, value in kwargs.items() if tensors_of(value)}
        ours = tensors_of(client.run(graph, *map_leaves(to_numpy, args), **inputs))
        with torch.no_grad():
            theirs = tensors_of(module(*map_leaves(torch.clone, args), **kwargs))
        assert len(ours) == len(theirs) > 0
        for position, (found, tensor) in enumerate(zip(ours, theirs, strict=True)):
            assert f"torch.{found.dtype.numpy.name}" == str(tensor.dtype), f"result {position}"
            expected = tensor.detach().double().numpy()
            bound = tolerance * np.abs(expected[np.isfinite(expected)]).max(initial=0) * tensor.is_floating_point()
            np.testing.assert_allclose(
                found.numpy().astype(float), expected, rtol=0, atol=bound, strict=True, err_msg=f"result {position}"
            )
        return graph

    return check
