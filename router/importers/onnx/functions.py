"""Finds the bodies with which ONNX defines some of its ops in terms of others."""

from collections.abc import Sequence
from typing import Any

import onnx
from onnx.shape_inference import InferenceError, infer_node_outputs

from ir import DType, InvalidOpError
from ir.onnx.model import declared
from router.importers.onnx.table import dtype_of
from router.tensor import Tensor


def has_body(schema: Any) -> bool:
    return bool(schema.has_function or schema.has_context_dependent_function)


def body_of(schema: Any, node: Any, inputs: Sequence[Any], opset: int) -> Any:
    """The ``FunctionProto`` for this node, or None if ONNX has none for such inputs and attributes."""
    if schema.has_function:
        data = schema.get_function_with_opset_version(_nearest(schema.function_opset_versions, opset))
    else:
        data = schema.get_context_dependent_function_with_opset_version(
            _nearest(schema.context_dependent_function_opset_versions, opset),
            node.SerializeToString(),
            [_type_of(value).SerializeToString() for value in inputs],
        )
    if not data:
        return None
    body = onnx.FunctionProto.FromString(data)
    for name, attribute in schema.attributes.items():
        if attribute.default_value.type:
            body.attribute_proto.append(attribute.default_value)
            body.attribute_proto[-1].name = name
    return body


def output_types(schema: Any, node: Any, inputs: Sequence[Any]) -> dict[str, Any]:
    """The ``TypeProto`` that ONNX infers for each output, by name."""
    return infer_node_outputs(schema, node, dict(zip(node.input, map(_type_of, inputs), strict=True)))


def half_outputs(schema: Any, node: Any, inputs: Sequence[Any]) -> dict[str, DType]:
    """The outputs to round if the body is computed in f32. There are none with a subgraph, whose types are fixed."""
    is_half = any(isinstance(one, Tensor) and one.dtype.is_half for one in inputs)
    if not is_half or not has_body(schema) or any(attribute.HasField("g") for attribute in node.attribute):
        return {}
    try:
        types = output_types(schema, node, inputs)
    except (InferenceError, onnx.checker.ValidationError) as error:
        raise InvalidOpError(str(error)) from None
    dtypes = {name: dtype_of(kind.tensor_type.elem_type) for name, kind in types.items() if name}
    return {name: dtype for name, dtype in dtypes.items() if dtype.is_half}


def with_arguments(node: Any, arguments: dict[str, Any]) -> Any:
    """A copy of a node of a function's body, with the caller's attributes in place of references to them."""
    copy = onnx.NodeProto()
    copy.CopyFrom(node)
    del copy.attribute[:]
    for attribute in node.attribute:
        if not attribute.ref_attr_name:
            copy.attribute.append(attribute)
            for inner in copy.attribute[-1].g.node:
                inner.CopyFrom(with_arguments(inner, arguments))
        elif attribute.ref_attr_name in arguments:
            copy.attribute.append(arguments[attribute.ref_attr_name])
            copy.attribute[-1].name = attribute.name
    return copy


def _nearest(versions: Sequence[int], opset: int) -> int:
    """All the bodies of one schema mean the same, so a later one is used if there is no earlier one."""
    return max((version for version in versions if version <= opset), default=min(versions))


def _type_of(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return onnx.TypeProto()
    kind = onnx.helper.np_dtype_to_tensor_dtype(value.dtype.numpy)
    return onnx.helper.make_tensor_type_proto(kind, declared(value.shape))
