"""Add a runner with nine kernels, check it against the op table (which needs PyTorch), and run a model on it."""

import numpy as np

import ir
import router
from router import Client, Tensor, ops
from runners import Runner, testing


class Tiny(Runner):
    """An op that it has no kernel for is decomposed into ops that it has, or else falls back to NumPy."""

    def declines(self, op: ir.OpIr) -> str | None:
        if any(tensor.dtype is not ir.DType.F32 for tensor in op.inputs):
            return "it has f32 only"
        return super().declines(op)


# The table has sums of a million terms, which in f32 would be off by a hundredth.
Tiny.kernel(ir.MatmulOpIr)(lambda op, a, b: np.matmul(a, b, dtype=np.float64))
Tiny.kernel(ir.SumOpIr)(lambda op, x: x.sum(op.dim, np.float64, keepdims=op.keepdim))
Tiny.kernel(ir.AddOpIr)(lambda op, a, b: a + b)
Tiny.kernel(ir.SubOpIr)(lambda op, a, b: a - b)
Tiny.kernel(ir.DivOpIr)(lambda op, a, b: a / b)
Tiny.kernel(ir.MaximumOpIr)(lambda op, a, b: np.maximum(a, b))
Tiny.kernel(ir.ExpOpIr)(lambda op, x: np.exp(x))
Tiny.kernel(ir.MaxOpIr)(lambda op, x: x.max(op.dim, keepdims=op.keepdim))
Tiny.kernel(ir.ReshapeOpIr)(lambda op, x: x.reshape(op.out.shape))

rng = np.random.default_rng(0)
shapes = [(2, 3, 8, 8), (4, 3, 3, 3), (36, 10), (10,)]
image, kernel, weight, bias = (rng.normal(0, 0.5, shape).astype(np.float32) for shape in shapes)


def classify(x: Tensor) -> Tensor:
    x = ops.max_pool2d(ops.relu(ops.conv2d(x, kernel)), 2)
    return ops.softmax(ops.linear(ops.flatten(x, 1), weight, bias))


if __name__ == "__main__":
    report = testing.check_runner(Tiny())
    print(f"The op table: {report}\n")
    assert not report.failed

    graph = router.capture(classify, image)
    with Client(Tiny()) as client, Client("numpy") as reference:
        print(client.explain(graph))
        difference = np.abs(client.run(graph, image).numpy() - reference.run(graph, image).numpy()).max()
    print(f"\nLargest difference from NumPy: {difference:.2g}")
