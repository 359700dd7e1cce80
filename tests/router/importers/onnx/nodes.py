"""Models of one node, and ways to hold an imported model against ONNX Runtime at several sizes."""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

import ir
import router


def normal(*shape):
    return np.asarray(np.random.default_rng(sum(shape)).normal(size=shape), np.float32)


def parsed(text, opset=20, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}, "my": 1]> main {text}')
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(array), name) for name, array in weights.items())
    return model


def imported(model, shapes=None):
    return ir.loads(ir.dumps(router.from_onnx(model, shapes)))


def session_of(model):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def assert_agrees(graph, session, **inputs):
    result = router.Client().run(graph, **inputs)
    results = result.values() if isinstance(result, dict) else [result]
    for actual, expected in zip(results, session.run(None, inputs), strict=True):
        np.testing.assert_allclose(actual.numpy(), expected, rtol=1e-4, atol=1e-5, strict=True)


class Fed:
    """An input of the model. A size is a number, or an expression in names. `make` takes a generator and sizes."""

    def __init__(self, *shape, make=None, dtype="f4"):
        self.shape, self.make, self.dtype = shape, make, np.dtype(dtype)

    def sized(self, sizes):
        return tuple(eval(size, {}, sizes) if isinstance(size, str) else size for size in self.shape)

    def array(self, rng, sizes):
        shape = self.sized(sizes)
        values = self.make(rng, shape, sizes) if self.make else rng.normal(size=shape)
        return np.array(np.broadcast_to(values, shape), self.dtype)


def whole(low, high, *shape, dtype="i4"):
    return Fed(*shape, make=lambda rng, shape, _: rng.integers(low, high, shape), dtype=dtype)


def model_of(node, operands, outputs="y", opset=21, before=""):
    """An operand is an input, a constant, the name of a value that `before` makes, or None."""
    names = ['""' if one is None else one if isinstance(one, str) else f"x{at}" for at, one in enumerate(operands)]
    results = ", ".join(name for name in outputs.split(", ") if name != '""')
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1]> main () => ({results}) '
        f"{{ {before} {outputs} = {node}({', '.join(names)}) }}"
    )
    for name, one in zip(names, operands, strict=True):
        if isinstance(one, Fed):
            kind = onnx.helper.np_dtype_to_tensor_dtype(one.dtype)
            model.graph.input.append(onnx.helper.make_tensor_value_info(name, kind, one.shape))
        elif one is not None and not isinstance(one, str):
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(one), name))
    return model


def assert_node_agrees(node, operands, all_sizes, compared=None, **options):
    """Compares all outputs, or as many as `compared` says. Integers must be equal."""
    model, rng = model_of(node, operands, **options), np.random.default_rng(0)
    fed = {f"x{at}": one for at, one in enumerate(operands) if isinstance(one, Fed)}
    dims = {name: ir.Dim(name, min(1, *(sizes[name] for sizes in all_sizes))) for name in all_sizes[0]}
    graph, session = imported(model, {name: one.sized(dims) for name, one in fed.items()}), session_of(model)
    for sizes in all_sizes:
        arrays = {name: one.array(rng, sizes) for name, one in fed.items()}
        result = router.Client().run(graph, **arrays)
        results = result.values() if isinstance(result, dict) else [result]
        for actual, expected in list(zip(results, session.run(None, arrays), strict=True))[:compared]:
            margin = 2e-5 * np.abs(expected).max(initial=0) if actual.dtype.is_float else 0
            np.testing.assert_allclose(actual.numpy(), expected, rtol=0, atol=margin, strict=True)
