"""Finds the bodies with which ONNX defines some of its ops in terms of others."""

from collections.abc import Sequence
from typing import Any

import onnx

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
    """All the bodies of one schema mean the same, so a later one serves where there is no earlier."""
    return max((version for version in versions if version <= opset), default=min(versions))


def _type_of(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return onnx.TypeProto()
    return onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(value.dtype.numpy), value.shape)
