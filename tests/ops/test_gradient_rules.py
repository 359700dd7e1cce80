"""`router.grad` of each op in the table, against autograd through the op's reference, with random output gradients."""

import numpy as np
import pytest
import torch

import ir
import router
from ir.decompose import DECOMPOSITIONS
from ir.op import OP_CLASSES
from ir.tree import Tree, map_leaves
from router import ops
from router.gradients.table import GRADIENT_RULES, ZERO_GRADIENT
from runners import testing
from runners.testing.agreement import TOLERANCES
from runners.testing.case import samples
from runners.testing.table import ROWS


def is_float(value):
    return isinstance(value, np.ndarray) and ir.DType.of(value.dtype).is_float


def from_floats_to_floats(name):
    op = testing.Case(name, next(samples(ROWS[name], ROWS[name].dtypes[0]))).op
    return all(any(tensor.dtype.is_float for tensor in tensors) for tensors in (op.inputs, op.outputs))


FORWARD = [name for name in ROWS if "backward" not in name and (name == "cast" or from_floats_to_floats(name))]


def leaves_of(value):
    found = []
    Tree.of(value, found)
    return found


def finite(array):
    """NaN and infinities have no slope. Zeros, ties and other kinks stay."""
    return np.where(np.isfinite(array), array, array.dtype.type(0.75))


def split(sample):
    """The float arrays, and the rest."""
    floats = {key: map_leaves(finite, value) for key, value in sample.items() if any(map(is_float, leaves_of(value)))}
    return floats, {key: value for key, value in sample.items() if key not in floats}


def ours(name, floats, rest, weights):
    def loss(floats):
        outputs = leaves_of(getattr(ops, name)(**floats, **rest))
        return sum(ops.sum(ops.cast(out, "f64") * weight) for out, weight in zip(outputs, weights, strict=True))

    return [gradient.numpy() for gradient in leaves_of(router.grad(loss)(floats))]


def reference_loss(name, tensors, rest, weights):
    others = {
        key: torch.from_numpy(value.copy()) if isinstance(value, np.ndarray) else value for key, value in rest.items()
    }
    outputs = leaves_of(ROWS[name].reference(**tensors, **others))
    return sum((out * torch.from_numpy(weight)).sum() for out, weight in zip(outputs, weights, strict=True))


def by_autograd(name, floats, rest, weights):
    tensors = map_leaves(lambda array: torch.tensor(array.astype(np.float64), requires_grad=True), floats)
    loss, leaves = reference_loss(name, tensors, rest, weights), leaves_of(tensors)
    if not loss.requires_grad:
        return [np.zeros(leaf.shape) for leaf in leaves]
    return [gradient.detach().numpy() for gradient in torch.autograd.grad(loss, leaves, materialize_grads=True)]


def by_differences(name, floats, rest, weights):
    """With five points, whose error is far below 1e-9."""
    tensors = map_leaves(lambda array: torch.tensor(array.astype(np.float64)), floats)
    step, gradients = 2.0**-12, []
    for leaf in leaves_of(tensors):
        gradients.append(np.zeros(leaf.shape))
        for place in np.ndindex(leaf.shape):
            centre = leaf[place].item()
            for steps, share in ((-2, 1), (-1, -8), (1, 8), (2, -1)):
                leaf[place] = centre + steps * step
                gradients[-1][place] += reference_loss(name, tensors, rest, weights).item() * share / (12 * step)
            leaf[place] = centre
    return gradients


def zeros(name, floats, rest, weights):
    return [np.zeros(leaf.shape) for leaf in leaves_of(floats)]


# Where autograd has no derivative for some operand, or gives one to elements that a scatter overwrites.
REFERENCES = dict.fromkeys(("batch_norm", "cross_entropy", "dropout", "scatter", "scatter_add"), by_differences)
REFERENCES |= dict.fromkeys(("floor_div", "stop_gradient"), zeros)


def check(name, sample, tolerance):
    floats, rest = split(sample)
    case, rng = testing.Case(name, sample), np.random.default_rng(0)
    if not floats:
        return 0
    # Eighths, which are the same in every float type.
    weights = [np.asarray(rng.integers(-24, 25, out.shape) / 8) for out in case.op.outputs]
    expected = REFERENCES.get(name, by_autograd)(name, floats, rest, weights)
    for array, found, wanted in zip(leaves_of(floats), ours(name, floats, rest, weights), expected, strict=True):
        defined = np.abs(wanted) <= np.finfo(array.dtype).max
        # A gradient that cancels to 0 leaves rounding errors the size of the terms', so those set the scale.
        scale = max(np.abs(wanted[defined]).max(initial=0), 1)
        assert found.shape == array.shape
        assert found.dtype == array.dtype
        np.testing.assert_allclose(
            found.astype(np.float64)[defined], wanted[defined], rtol=0, atol=tolerance * scale, err_msg=str(case)
        )
    return 1


@pytest.mark.parametrize("name", FORWARD)
def test_each_op_has_a_rule_or_a_decomposition(name):
    assert OP_CLASSES[name] in {*GRADIENT_RULES, *ZERO_GRADIENT, *DECOMPOSITIONS} or f"{name}_with_indices" in ROWS


@pytest.mark.filterwarnings("ignore:var()")
@pytest.mark.parametrize("name", FORWARD)
def test_in_f64(name):
    drawn = [*samples(ROWS[name], ir.DType.F64, seed=3), *samples(ROWS[name], ir.DType.F64, batch=0)]
    assert sum(check(name, sample, 1e-9) for sample in drawn)


@pytest.mark.parametrize("name", FORWARD)
def test_in_f16(name):
    assert check(name, next(samples(ROWS[name], ir.DType.F16)), TOLERANCES[ir.DType.F16])
