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
        if "must be constant" not in str(error):
            raise
    small = [name for name in shapes if arrays[name].ndim <= 1 and arrays[name].size <= FEW]
    model = with_initializers(model, {name: arrays[name] for name in small})
    return router.from_onnx(model, {name: shape for name, shape in shapes.items() if name not in small}), True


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
        result = router.Client().run(ir.loads(ir.dumps(graph)), **{name: arrays[name] for name in graph.inputs})
        results = result.values() if isinstance(result, dict) else [result]
        for tensor, expected in zip(results, map(as_array, wanted), strict=True):
            actual, expected = tensor.numpy(), np.asarray(expected)
            assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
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
    if nearer:
        return "more exact than the case"
    return "right, with constant operands" if bound else "right"


@pytest.mark.recent_reference
def test_each_case_is_right_or_refused_and_the_manual_has_the_counts():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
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
    rows = re.findall(r"^\| ([a-z, ]+) \| ([\d,]+) \|", manual, re.MULTILINE)
    assert {outcome: int(count.replace(",", "")) for outcome, count in rows} == counts
