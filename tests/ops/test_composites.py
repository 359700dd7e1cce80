"""The functions that record several ops, against PyTorch's values and gradients."""

import math

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.nn import functional

import ir
import router
import runners
from ir import Dim, Spec
from router import Client, ops

_RNG = np.random.default_rng(0)
ARRAYS = {
    "x": _RNG.standard_normal((3, 4)) * 3,
    "y": _RNG.standard_normal((3, 4)),
    "cube": _RNG.standard_normal((3, 4, 4)),
    "p": _RNG.uniform(0.1, 0.9, (3, 4)),
    "w": _RNG.uniform(1, 2, 4),
    "far": np.float64([[-1000, -30, -1e-9, 0], [1, 19, 21, 1000], [7, 7, 7, 7]]),
    "sure": np.float64([[0, 1, 0, 1], [1, 0, 1e-20, 0.5], [0.25, 1, 1, 0]]),
    "mask": _RNG.random((3, 4)) < 0.5,
    "labels": np.int64([[0, 4], [2, 2], [1, 3]]),
}
CALLS = """
    einsum('ij,kj->ik', x, y); einsum('ij,ij', x, y); einsum('bii->bi', cube); einsum('...j, j -> ...', cube, w)
    einsum('bi,bij,bj->b', x, cube, y); einsum('ji', x); einsum('ij,ij->j', x, y[:, :1])
    einsum('ia,ib', labels, labels); einsum('ij,kj', [x, y])
    tril(x); triu(x); tril(cube, -1); triu(cube, 2); tril(x, 9); triu(mask, -1); one_hot(labels, 5)
    masked_fill(x, mask, -2.5); masked_fill(cube, mask[:, None], w[0]); masked_fill(labels, mask[:, :1], 7)
    softplus(far); softplus(x, 2, 3); softplus(far, beta=-0.5)
    logsumexp(far, 1); logsumexp(cube, (0, 2), keepdim=True); logsumexp(x[:, :0], 1)
    logsumexp(masked_fill(x, x < 0, -inf), 0); logsumexp(w[0], 0); std(w[0], -1, correction=0)
    std(far, 1, correction=1); std(cube, (0, 1), keepdim=True, correction=0); std(x, correction=2)
    mse_loss(x, y); mse_loss(x, y, reduction='sum'); mse_loss(x, y, reduction='none')
    binary_cross_entropy(p, sure, w); binary_cross_entropy(sure, p, reduction='none')
    binary_cross_entropy_with_logits(far, p)
    binary_cross_entropy_with_logits(x, sure, p, pos_weight=w, reduction='sum')
"""
CALLS = [call.strip() for call in CALLS.strip().replace("\n", ";").split(";")]
NAMES = {call.partition("(")[0] for call in CALLS}
OURS = {name: getattr(ops, name) for name in NAMES}
THEIRS = {name: getattr(functional, name, None) or getattr(torch, name) for name in NAMES}


def evaluate(call, functions, arrays):
    return eval(call, {"inf": math.inf, "np": np, **functions, **arrays})


def in_dtype(dtype):
    return {name: array.astype(dtype) if array.dtype.kind == "f" else array for name, array in ARRAYS.items()}


def expected(call, arrays):
    wide = {name: array.astype(np.float64) if array.dtype.kind == "f" else array for name, array in arrays.items()}
    return evaluate(call, THEIRS, {name: torch.tensor(array) for name, array in wide.items()}).numpy()


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-12), (np.float16, 2e-3)])
def test_values(client, call, dtype, tolerance):
    arrays = in_dtype(dtype)
    found, wanted = evaluate(call, OURS, client.tensors(arrays)).numpy(), expected(call, arrays)
    assert found.dtype == (dtype if wanted.dtype.kind == "f" else wanted.dtype)
    floor = np.abs(wanted).max() if call.startswith("einsum") else np.finfo(dtype).tiny
    assert_allclose(found, wanted, rtol=tolerance, atol=tolerance * floor)
    assert found.shape == wanted.shape


@pytest.mark.parametrize("call", [call for call in CALLS if "labels" not in call and "(mask" not in call])
def test_gradients(client, call):
    """PyTorch has none for a loss's weights, nor for the target at a sure prediction."""
    names = ["sure"] if "entropy(sure" in call else ["x", "y", "cube", "far", "p" if "(p," in call else "x"]
    names += ["w"] * ("entropy" not in call) + ["sure"] * ("logits" in call)
    leaves = {name: torch.tensor(array, requires_grad=name in names) for name, array in ARRAYS.items()}
    out = evaluate(call, THEIRS, leaves)
    weights = np.random.default_rng(1).standard_normal(out.shape)
    wanted = torch.autograd.grad(out, [leaves[name] for name in names], torch.tensor(weights), materialize_grads=True)

    def loss(varied):
        return (evaluate(call, OURS, tensors | varied) * np.asarray(weights)).sum()

    tensors = client.tensors(ARRAYS)
    found = router.grad(loss)({name: tensors[name] for name in names})
    for name, gradient in zip(names, wanted, strict=True):
        assert_allclose(found[name].numpy(), gradient.numpy(), rtol=1e-7, atol=1e-12, err_msg=name)


@pytest.mark.parametrize("runner", ["numpy", "numba", "torch", "onnxruntime"])
def test_a_saved_graph_with_named_sizes(runner):
    arrays, rows, columns = in_dtype(np.float32), Dim("rows"), Dim("columns")
    specs = {
        name: Spec([{3: rows, 4: columns}.get(size, size) for size in array.shape], array.dtype)
        for name, array in arrays.items()
    }
    graph = router.capture(lambda given: [evaluate(call, OURS, given) for call in CALLS], specs)
    cropped = {name: array[tuple(slice(max(size - 1, 2)) for size in array.shape)] for name, array in arrays.items()}
    with Client(runner) as client:
        for call, found in zip(CALLS, client.run(ir.loads(ir.dumps(graph)), cropped), strict=True):
            assert_allclose(found.numpy(), expected(call, cropped), rtol=1e-4, atol=1e-5, err_msg=call)


def test_arrays_and_lists_do_for_all_but_one_tensor(client):
    x = client.tensor([1.0, 2.0], "f32")
    assert ops.mse_loss([0, 4], x).item() == 2.5
    assert ops.einsum("i,i", np.float32([3, 4]), x).item() == 11
    assert x.masked_fill([True, False], [7, 8]).tolist() == [7, 2]


def test_a_diagonal_or_a_fill_may_be_known_only_at_run_time(client):
    function = router.jit(lambda x, k, value: ops.masked_fill(x, ops.tril(x, k) == 0, value))
    for k, value in ((0, 0.5), (-1, 2.0)):
        found = function(client.ones((3, 3)), k, value)
        assert_allclose(found.numpy(), np.where(np.tri(3, k=k), 1, value))


def test_a_path_orders_the_products():
    specs = Spec((50, 2), "f32"), Spec((2, 50), "f32"), Spec((50, 3), "f32")
    graph = router.capture(lambda *xs: ops.einsum("ab,bc,cd", *xs, path=[(1, 2), (0, 1)]), *specs)
    assert [op.out.size for op in graph.ops if op.name == "matmul"] == [2 * 3, 50 * 3]


@pytest.mark.parametrize("index", [-1, 3])
def test_a_class_out_of_range_is_an_error(client, index):
    with pytest.raises(runners.ExecutionError, match=str(index)):
        ops.one_hot(client.tensor([0, index]), 3).numpy()


def test_named_sizes_that_a_loss_would_broadcast_are_refused(client):
    graph = router.capture(ops.mse_loss, Spec((Dim("m"),), "f32"), Spec((Dim("n"),), "f32"))
    with pytest.raises(ir.OpstreamError, match="mse_loss"):
        client.run(graph, np.zeros(3, np.float32), np.zeros(1, np.float32))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("einsum(x, y)", "equation must be"),
        ("einsum('i1,ij', x, y)", "equation must be"),
        ("einsum('ij,jk', x)", "for 2 operands, not 1"),
        ("einsum('ijk', x)", "ranks"),
        ("einsum('ij->ii', x)", "'i' twice"),
        ("einsum('ij->k', x)", "no operand has it"),
        ("einsum('ij,jk', x, y)", "'j' have different sizes, 4 and 3"),
        ("einsum('ii', x)", "'i' have different sizes"),
        ("einsum('ij,ik', x, labels)", "differ in dtype"),
        ("einsum('ij,ij', x, y, path=[0, 1])", "a pair of positions"),
        ("einsum('ij,ij', x, y, path=[(1, 1)])", "not two of"),
        ("einsum('i', np.ones(2))", "must be a Tensor"),
        ("tril(w)", "rank 1"),
        ("triu(x, 0.5)", "whole number"),
        ("triu(x, labels)", "rank 2"),
        ("one_hot(x, 3)", "an integer tensor"),
        ("one_hot(labels, -1)", "at least 1"),
        ("masked_fill(x, y, 0)", "bool"),
        ("masked_fill(w, mask, 0)", "does not broadcast"),
        ("masked_fill(labels, [True], 0.5)", "not a whole number"),
        ("masked_fill(x, mask, None)", "value must be"),
        ("softplus(labels)", "a float tensor"),
        ("softplus(x, 0)", "beta"),
        ("logsumexp(x, 2)", "out of range"),
        ("logsumexp(x, ())", "dim is empty"),
        ("std(x, keepdim=1)", "True or False"),
        ("mse_loss(x, w)", "one shape"),
        ("mse_loss(x, y, reduction='all')", "mean, sum, none"),
        ("binary_cross_entropy(p, mask)", "differ in dtype"),
        ("binary_cross_entropy_with_logits(x, p, pos_weight=cube)", "pos_weight"),
    ],
)
def test_a_mistake_is_refused_by_name_and_records_nothing(client, call, message):
    with pytest.raises(ir.InvalidOpError, match=f"^{call.partition('(')[0]}: .*{message}"):
        evaluate(call, OURS, client.tensors(ARRAYS))
    assert client.stats().ops_recorded == 0


def test_scatter_reduce_sums_as_scatter_nd_does(client):
    x = client.tensor([1.0, 2.0])
    assert x.scatter_reduce(0, [1, 1], x, "sum").tolist() == x.scatter_nd([[1], [1]], x, "sum").tolist() == [1, 5]
