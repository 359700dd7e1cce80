"""The table leaves nothing out."""

import inspect

import pytest

from ir.op import OP_CLASSES, schema_of
from ir.ops import check
from ir.ops.quantization import BYTES
from ir.schema import WRITES
from router import ops
from runners import testing
from runners.testing.table import ROWS

BUILT_IN = {name for name, op_class in OP_CLASSES.items() if op_class.__module__.startswith("ir.")}
COMPOSITES = {
    *("masked_select", "nms", "unique"),
    *(f"{kind}{n}d_backward" for kind in ("conv", "conv_transpose") for n in (1, 2, 3)),
    *("einsum", "logsumexp", "masked_fill", "one_hot", "softplus", "std", "tril", "triu"),
    *("binary_cross_entropy", "binary_cross_entropy_with_logits", "mse_loss"),
}


def test_each_op_has_a_row():
    assert set(ROWS) == BUILT_IN


def test_each_op_has_a_function():
    functions = {name for name in ops.__all__ if inspect.isfunction(getattr(ops, name))}
    assert functions == (BUILT_IN | COMPOSITES) - {"full"}


def test_each_op_has_a_kernel_of_its_own(runner, cases):
    assert {runner.declines(case.op) for case in cases} == {None}


def test_the_cases_set_each_field(name, cases):
    fields = {field.name for field in schema_of(OP_CLASSES[name]).fields if field.role not in WRITES}
    assert {key for case in cases for key, value in case.arguments.items() if value is not None} == fields


def test_the_cases_have_each_dtype_of_their_kind_and_an_empty_batch(name, cases):
    tensors = [tensor for case in cases for tensor in case.op.inputs + case.op.outputs]
    wanted = check.INTEGERS if name.startswith(("bitwise", "as_size")) else check.FLOATS
    wanted = BYTES if name.startswith("integer") else wanted
    assert {tensor.dtype for tensor in tensors} >= wanted
    assert any(tensor.shape[:1] == (0,) for tensor in tensors) or name == "as_size"  # It takes one element.


def test_a_seed_gives_the_same_cases_and_another_seed_others():
    def drawn(*patterns, seed):
        found = [case for case in testing.cases(*patterns, seed=seed) if case.name == "conv2d"]
        return [(case.op, [array.tobytes() for array in case.inputs]) for case in found]

    assert drawn("conv2d", seed=1) == drawn("linear", "conv?d", seed=1)
    assert [op for op, _ in drawn("conv2d", seed=1)] != [op for op, _ in drawn("conv2d", seed=2)]


def test_a_misspelt_op_or_field_is_refused():
    with pytest.raises(ValueError, match="no op matches 'conv4d'"):
        list(testing.cases("conv4d"))
    with pytest.raises(TypeError, match="softmax has no field axis"):
        _ = testing.Case("softmax", {"axis": 1}).op
