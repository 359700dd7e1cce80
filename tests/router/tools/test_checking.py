import numpy as np
import pytest

import ir
import router
from router import ops


@pytest.mark.parametrize(
    ("program", "x", "index"),
    [
        (lambda x: ops.exp(ops.log(x - 1)), [2, 0], 1),
        (lambda x: ops.exp(x * 100) * 0, [0, 1], 1),
        (lambda x: ops.softmax(ops.where(x > 0, -np.inf, x)), [0, 1], None),
        (lambda x: ops.softmax(ops.where(x > 0, -np.inf, x)), [1, 1], 2),
        (lambda x: x + 1, [np.nan, 1], None),
        (lambda x: ops.cast(x * 1e5, "f16"), [0, 1], 1),
    ],
)
def test_the_op_that_first_leaves_the_finite_numbers_is_found(program, x, index):
    found = router.first_non_finite(router.capture(program, ir.Spec(2)), {"x": x})
    assert (found and found.index) == index


def test_a_graph_without_recorded_values_cannot_pass_a_check(dense):
    with pytest.raises(ir.InvalidOpError, match="nothing to check"):
        router.check(dense.graph)
