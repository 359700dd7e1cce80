"""What can be told of a node without its inputs' values: whether its op is known, and whether its rule takes it."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import onnx

from ir import InvalidOpError
from router.importers.onnx.functions import has_body
from router.importers.onnx.table import RULES, dtype_of
from router.importers.rules import Refusal

OLDEST_OPSET = 7
"""An older op is refused, unless it was still the same in this opset."""

NEWEST_OPSET = 29
"""The last opset that the rules were checked against. An op that has changed since is refused."""

_STANDARD = ("", "ai.onnx")
_UNOFFICIAL = ("LayerNormalization", "SimplifiedLayerNormalization")
"""ONNX Runtime writes these into ONNX's own domain, in opsets that do not have them."""

_DTYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")


def opsets_of(proto: Any) -> dict[str, int]:
    return {"" if one.domain in _STANDARD else one.domain: one.version for one in proto.opset_import}


def kind_of(node: Any) -> str:
    """The name of the node's op, after its domain if that is not ONNX's own. Rules are found by it."""
    return str(node.op_type) if node.domain in _STANDARD else f"{node.domain}.{node.op_type}"


def rule_for(node: Any, schema: Any) -> Callable[..., Any] | None:
    """The rule for this version of the op, if it has its own, or else the op's."""
    return (schema and RULES.get(f"{node.op_type}-{schema.since_version}")) or RULES.get(kind_of(node))


def schema_of(node: Any, opsets: Mapping[str, int], unknown: str = "an unknown op") -> Any:
    """ONNX's definition of the node's op, or None if only a rule defines it. Refuses an op that cannot be imported."""
    opset = min(opsets.get("", 0), 1 << 30)
    if node.domain not in _STANDARD:
        if kind_of(node) not in RULES:
            raise Refusal(unknown)
        if (version := opsets.get(node.domain, 1)) != 1:
            raise Refusal(f"version {version} of its domain is not supported")
        return None
    if not onnx.defs.has(node.op_type, opset):
        if node.op_type in _UNOFFICIAL:
            return None
        raise Refusal(unknown)
    schema = onnx.defs.get_schema(node.op_type, opset)
    if not rule_for(node, schema) and not has_body(schema):
        raise Refusal(unknown)
    if opset > onnx.defs.onnx_opset_version():
        raise Refusal(f"opset {opset} is newer than the installed onnx package")
    if opset < OLDEST_OPSET and onnx.defs.get_schema(node.op_type, OLDEST_OPSET).since_version > opset:
        raise Refusal(f"its version of opset {opset} is older than this importer; onnx.version_converter can update it")
    if schema.since_version > NEWEST_OPSET and node.op_type in RULES:
        raise Refusal(f"its version of opset {schema.since_version} is newer than this importer")
    return schema


def check_node(node: Any, opset: int) -> None:
    """Runs ONNX's checker, except on tensor and subgraph attributes, whose files and outer scopes it would look for."""
    if node.domain or any(one.HasField("t") or one.HasField("g") for one in node.attribute):
        return
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, dict.fromkeys(_STANDARD, opset)
    try:
        onnx.checker.check_node(node, context)
    except onnx.checker.ValidationError as error:
        raise InvalidOpError(str(error).partition("\n")[0]) from None


def check_signature(rule: Callable[..., Any], node: Any, count: int) -> None:
    """Refuses a node whose rule does not take its attributes, or ``count`` inputs."""
    signature = _signature(rule)
    parameters, given = signature.parameters.values(), [attribute.name for attribute in node.attribute]
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
    if not takes_any and (unknown := [name for name in given if name not in signature.parameters]):
        raise Refusal(f"the attribute {unknown[0]} is not supported")
    for parameter in parameters:
        is_needed = parameter.kind is parameter.KEYWORD_ONLY and parameter.default is parameter.empty
        if is_needed and parameter.name not in given:
            raise InvalidOpError(f"it lacks the attribute {parameter.name}")
    try:
        signature.bind(node, *range(count), **dict.fromkeys(given))
    except TypeError:
        raise Refusal(f"it is not supported with {count} inputs") from None


def check_unseen(node: Any, opsets: Mapping[str, int]) -> None:
    """Refuses a node that could not be imported, whatever its inputs are."""
    schema = schema_of(node, opsets)
    for attribute in node.attribute:
        if attribute.name in _DTYPE_ATTRIBUTES and attribute.i:
            dtype_of(attribute.i)
    if (rule := rule_for(node, schema)) and not (schema and has_body(schema)):
        check_signature(rule, node, max((place + 1 for place, name in enumerate(node.input) if name), default=0))


@functools.cache
def _signature(rule: Callable[..., Any]) -> inspect.Signature:
    return inspect.signature(rule)
