import numpy as np

import ir
import router
from router import ops


def residual(x):
    with router.scope("block"):
        hidden = ops.exp(x)
        squared = hidden * hidden
    shifted = squared + 1
    with router.scope("block"):
        return ops.log(shifted) * 2 + x


def test_a_scope_that_is_entered_twice_takes_what_lies_between_as_an_input():
    x = np.float32([0.5, -1])
    part = router.extract(router.capture(residual, x), {"x": x}, scope="block")
    assert [op.name for op in part.ops] == ["exp", "mul", "log", "mul", "add"]
    assert list(part.inputs) == ["x", "input"]
    np.testing.assert_allclose(part.defaults["input"], np.exp(2 * x) + 1, rtol=1e-6)
    wanted = [np.exp(2 * x), np.log(np.exp(2 * x) + 1) * 2 + x]
    np.testing.assert_allclose(list(part.expected.values()), wanted, rtol=1e-5)
    assert not router.check(ir.loads(ir.dumps(part)))


def test_random_inputs_are_those_that_values_uses():
    graph = router.capture(lambda x: ops.sqrt(ops.reshape(x, (2, 2))), ir.Spec(4))
    part = router.extract(graph, ops=[0])
    np.testing.assert_array_equal(part.expected["output"], router.values(graph)["%1"])


def test_a_part_keeps_only_its_own_weights_and_the_files_limit(dense):
    graph = ir.loads(ir.dumps(dense.graph), max_memory="1M")
    first, rest = router.extract(graph, ops=[0]), router.extract(graph, ops=range(1, 3))
    assert (len(first.constants), len(rest.constants), rest.max_memory) == (2, 0, 1 << 20)
