"""The node tests that the onnx package ships: each case gives the right answer, or is refused."""

import collections
import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx.reference import ReferenceEvaluator

import ir
import router

DOC = Path(__file__).parents[4] / "docs" / "onnx.md"
FEW = 16
# The outputs that these ship are themselves rounded by more than their tolerance. Each has a case that defines it.
INEXACT = {
    "test_dft_inverse": "test_dft_inverse",
    "test_dft_inverse_opset19": "test_dft_inverse_opset19",
    "test_attention_4d_causal_fp16_expanded": "test_attention_4d_causal_fp16",  # Which has no casts to f16.
}


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def with_initializers(model, arrays):
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    copy.graph.initializer.extend(numpy_helper.from_array(np.asarray(array), name) for name, array in arrays.items())
    return copy


def imported(model, arrays):
    """The graph, and whether operands such as shapes and axes had to become initializers for it."""
    shapes = {name: np.shape(array) for name, array in arrays.items() if isinstance(array, np.ndarray | np.generic)}
    try:
        return router.from_onnx(model, shapes), False
    except ir.UnsupportedOpError as error:
        if not re.search("must be constant|the data decides", str(error)):
            raise
    small = [name for name in shapes if arrays[name].ndim <= 1 and arrays[name].size <= FEW]
    model = with_initializers(model, {name: arrays[name] for name in small})
    return router.from_onnx(model, {name: shape for name, shape in shapes.items() if name not in small}), True


def fed(graph):
    """The graph's inputs, without the seed that its random ops get."""
    return {name: tensor for name, tensor in graph.inputs.items() if name != "seed"}


def in_f64(model, arrays):
    """The one output of `model`, by ONNX's reference evaluator."""
    wide = {name: array.astype("f8") if array.dtype.kind == "f" else array for name, array in arrays.items()}
    (exact,) = ReferenceEvaluator(model).run(None, wide)
    assert exact.dtype == "f8"
    return exact


def check(case, models):
    nearer = False
    for given, wanted in case.data_sets:
        arrays = dict(zip([info.name for info in case.model.graph.input], map(as_array, given), strict=True))
        graph, bound = imported(case.model, arrays)
        result = router.Client().run(ir.loads(ir.dumps(graph)), **{name: arrays[name] for name in fed(graph)})
        results = result.values() if isinstance(result, dict) else [result]
        for tensor, expected in zip(results, map(as_array, wanted), strict=True):
            actual, expected = tensor.numpy(), np.asarray(expected)
            assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
            if "seed" in graph.inputs:
                continue
            if not tensor.dtype.is_float:
                np.testing.assert_array_equal(actual, expected)
                continue
            rtol = max(case.rtol, 2**-6) if tensor.dtype == "bf16" else case.rtol  # As in ONNX's own test runner.
            actual, expected = actual.astype("f8"), expected.astype("f8")
            apart = ~np.isclose(actual, expected, rtol, case.atol, equal_nan=True)
            if case.name in INEXACT and apart.any():
                exact, nearer = in_f64(models[INEXACT[case.name]], arrays), True
                np.testing.assert_array_less(abs(actual - exact)[apart], abs(expected - exact)[apart])
            else:
                np.testing.assert_allclose(actual, expected, rtol=rtol, atol=case.atol)
    if "seed" in graph.inputs:
        return "random"
    if nearer:
        return "more exact than the case"
    return "right, with constant operands" if bound else "right"


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return collect_testcases(None)


@pytest.mark.recent_reference
def test_each_case_is_right_or_refused_and_the_manual_has_the_counts(cases):
    models = {case.name: case.model for case in cases}
    counts, wrong = collections.Counter(), {}
    for case in cases:
        try:
            counts[check(case, models)] += 1
        except ir.UnsupportedOpError:
            counts["refused"] += 1
        except Exception as error:
            wrong[case.name] = error
    assert wrong == {}
    manual = DOC.read_text(encoding="utf-8")
    assert f"onnx {onnx.__version__} ships {len(cases):,} node tests" in manual
    assert f"{counts.total() - counts['random'] - counts['refused']:,} are right" in manual
    rows = re.findall(r"^\| ([a-z, ]+) \| ([\d,]+) \|", manual, re.MULTILINE)
    assert {outcome: int(count.replace(",", "")) for outcome, count in rows} == counts


def outputs_of(graph, arrays):
    result = router.Client().run(graph, **arrays)
    return [tensor.numpy().astype("f8") for tensor in (result.values() if isinstance(result, dict) else [result])]


def check_with_named_sizes(case):
    """Each distinct size gets a name. The reference is the model imported at the sizes that are tried."""
    arrays = dict(zip([info.name for info in case.model.graph.input], map(as_array, case.data_sets[0][0]), strict=True))
    inputs = fed(imported(case.model, arrays)[0])
    model = with_initializers(case.model, {name: array for name, array in arrays.items() if name not in inputs})
    for info in [info for info in model.graph.input if info.name in inputs]:
        for dim, size in zip(info.type.tensor_type.shape.dim, arrays[info.name].shape, strict=False):
            dim.dim_param = f"n{size}"
    own = {f"n{size}": size for tensor in inputs.values() for size in tensor.shape}
    try:
        graph = ir.loads(ir.dumps(router.from_onnx(model, {name: ir.Dim(name, 0) for name in own})))
    except ir.UnsupportedOpError as error:
        if not re.search(r"depends on the size 'n\d+'.*shapes=", str(error)):
            pytest.fail(f"{case.name}: {error}")
        return "refused"
    for sizes in [own, *(own | {name: other} for name, size in own.items() for other in (0, 1, 2 * size + 1))]:
        given = {name: np.resize(arrays[name], [sizes[f"n{size}"] for size in x.shape]) for name, x in inputs.items()}
        try:
            found = outputs_of(graph, given)
        except ir.OpstreamError:
            assert sizes is not own
            continue
        try:
            wanted = outputs_of(router.from_onnx(model, sizes), given)
        except ir.InvalidOpError:  # A node that nothing needs may be invalid, as a Reshape to -1 of nothing is.
            assert 0 in sizes.values()
            continue
        for actual, expected in zip(found, wanted, strict=True):
            np.testing.assert_allclose(actual, expected, rtol=case.rtol, atol=case.atol, strict=True)
    return "right"


@pytest.mark.recent_reference
@pytest.mark.parametrize("every", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
def test_each_case_is_right_or_refused_with_named_sizes(cases, every):
    one_per_op = {case.model.graph.node[0].op_type: case for case in cases[::-1] if len(case.model.graph.node) == 1}
    counts, wrong = collections.Counter(), {}
    for case in [case for case in cases if "expanded" not in case.name] if every else one_per_op.values():
        try:
            counts[check_with_named_sizes(case)] += 1
        except ir.UnsupportedOpError:
            continue
        except Exception as error:
            wrong[case.name] = error
    assert wrong == {}
    assert counts["right"] > 3 * counts["refused"]
