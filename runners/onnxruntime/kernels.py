"""Which nodes ONNX Runtime has kernels for. No public function lists them, so it is asked to load each."""

from ir.onnx import Emitter
from ir.onnx.emitter import Node, Value
from ir.onnx.model import to_model
from runners.onnxruntime.model import onnxruntime

_answers: dict[object, bool] = {}


def has_kernel(node: Node) -> bool:
    """Whether the CPU provider, which runs what any other leaves, takes a node of this kind with these dtypes."""
    if body := node.attributes.get("body"):  # It reads values around it, so it cannot be loaded alone.
        return all(map(has_kernel, body.nodes))
    key = (node.kind, *(value and value.dtype for value in (*node.inputs, *node.outputs)))
    if key not in _answers:
        _answers[key] = _loads(node)
    return _answers[key]


def _loads(node: Node) -> bool:
    """Tries the node alone, on inputs of unknown shape, which takes no memory."""
    inputs = [value and Value(f"in{place}", value.dtype) for place, value in enumerate(node.inputs)]
    emitter = Emitter(guarded=False)
    emitter.nodes.append(node._replace(inputs=inputs))
    given, made = ({value.name: (value, None) for value in side if value} for side in (inputs, node.outputs))
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    model = to_model(emitter, given, made, {}).SerializeToString()
    try:
        onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=False)
    except Exception as error:  # ONNX Runtime's errors have no base class of their own.
        # A failure of any other kind may pass, so it is left for the real model to meet and report.
        return not any(status in str(error) for status in ("NOT_IMPLEMENTED", "INVALID_GRAPH"))
    return True
