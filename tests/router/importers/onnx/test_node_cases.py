"""The node tests that the onnx package ships: each case gives the right answer, or is refused."""

import collections
import re
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

import ir
import router

DOC = Path(__file__).parents[4] / "docs" / "onnx.md"
FEW = 16
# These ask for digits that their dtype's arithmetic loses, such as log(1 + 3e-8) in f32, or the noise in a zero.
ROUNDING = re.compile(
    r"test_(logsoftmax_small_log_probability|sce_small_loss|dft_inverse|attention_4d_causal_fp16_exp)"
)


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


def check(case):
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
            atol = 2 * float(np.finfo(actual.dtype).eps) if ROUNDING.match(case.name) else case.atol
            np.testing.assert_allclose(actual.astype("f8"), expected.astype("f8"), rtol=rtol, atol=atol)
    if ROUNDING.match(case.name):
        return "right but for rounding"
    return "right, with constant operands" if bound else "right"


def test_each_case_is_right_or_refused_and_the_manual_has_the_counts():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    counts, wrong = collections.Counter(), {}
    for case in cases:
        try:
            counts[check(case)] += 1
        except ir.UnsupportedOpError:
            counts["refused"] += 1
        except Exception as error:
            wrong[case.name] = error
    assert wrong == {}
    manual = DOC.read_text(encoding="utf-8")
    assert f"onnx {onnx.__version__} ships {len(cases):,} node tests" in manual
    rows = re.findall(r"^\| ([a-z, ]+) \| ([\d,]+) \|", manual, re.MULTILINE)
    assert {outcome: int(count.replace(",", "")) for outcome, count in rows} == counts
