"""Walks a model's nodes, and records each by its rule or by the function that defines it."""

import collections
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import onnx

from ir import Graph, InvalidOpError, OpstreamError, Origin, Spec, UnsupportedOpError
from ir.dim import UndecidedError, dims_in, same
from ir.errors import CaptureError
from ir.families import import_families
from ir.tensor import Shape
from router.importers.onnx.definitions import (
    NEWEST_OPSET,
    check_node,
    check_signature,
    check_unseen,
    kind_of,
    opsets_of,
    rule_for,
    schema_of,
)
from router.importers.onnx.folding import FoldingCapture
from router.importers.onnx.functions import body_of, half_outputs, has_body, with_arguments
from router.importers.onnx.placeholders import Placeholders
from router.importers.onnx.problems import Problems
from router.importers.onnx.reading import Model
from router.importers.onnx.sizes import bind_sizes, narrowed
from router.importers.onnx.table import Node, dtype_of, needs_numbers, recorder
from router.importers.rules import Refusal
from router.origins import attributed_to
from router.shorthands import cast, wide
from router.tensor import Tensor
from runners import ExecutionError

import_families("router.importers.onnx", "control", "legacy", "quantization", "sequence")
import_families("router.importers.onnx.microsoft", "quantization")

MAX_DEPTH = 48

_MISSING = object()  # The output of a node that failed.


class _Reported(Exception):
    """A node failed because another did, whose problem is already reported."""


@attrs.frozen
class _Frame:
    """A graph or a function's body, as it is being walked.

    Attributes:
        values: By name. An initializer stays a ``TensorProto`` until it is used.
        standard: Whether this is the function body of a standard ONNX op. Its problems are reported under that op.
    """

    values: collections.ChainMap[str, Any]
    opsets: Mapping[str, int]
    scope: str = ""
    depth: int = 0
    standard: bool = False

    @property
    def opset(self) -> int:
        return self.opsets.get("", NEWEST_OPSET)


def lower(model: Model, shapes: Mapping[str, Any]) -> Graph:
    graph = model.proto.graph
    names = [info.name for info in (*graph.input, *graph.output, *graph.initializer, *graph.node)]
    if not all(isinstance(name, str) for name in names):
        raise model.damaged("a name is not UTF-8")
    sizes = bind_sizes(model.inputs, shapes, model.noted_sizes())
    folding = FoldingCapture()
    try:
        return _record(model, sizes, folding)
    except (InvalidOpError, UnsupportedOpError):
        # Narrower ranges decide more comparisons, and keep short the expressions that would grow with each layer.
        if same(narrower := narrowed(sizes, folding.ops), sizes):
            raise
    return _record(model, narrower, FoldingCapture())


def _record(model: Model, sizes: Mapping[str, Shape], folding: FoldingCapture) -> Graph:
    graph, lowering = model.proto.graph, _Lowering(model, sizes)
    with folding:
        frame = _Frame(collections.ChainMap(), opsets_of(model.proto))
        for info in model.inputs:
            try:
                if not info.type.HasField("tensor_type"):
                    raise Refusal("only tensors can be inputs")
                spec = Spec(sizes[info.name], dtype_of(info.type.tensor_type.elem_type))
                frame.values[info.name] = folding.input(info.name, spec)
            except Refusal as refusal:
                lowering.problems.add(str(refusal), f"the input {info.name!r}")
                frame.values[info.name] = _MISSING
        outputs = dict(zip([info.name for info in graph.output], lowering.graph(graph, frame), strict=True))
        for name, value in outputs.items():
            if value is not _MISSING and not isinstance(value, Tensor):
                lowering.problems.add("only tensors can be outputs", f"the output {name!r}")
        lowering.problems.check()
        if not outputs:
            raise model.damaged("it has no outputs")
        try:
            return folding.graph(outputs)
        except ExecutionError as error:
            raise InvalidOpError(f"the model's constants cannot be computed: {error}") from None


class _Lowering:
    def __init__(self, model: Model, sizes: Mapping[str, Shape]) -> None:
        self.problems = Problems()
        self._placeholders = Placeholders(model.proto.graph, sizes)
        self._model = model
        self._functions = {(one.domain, one.name, one.overload): one for one in model.proto.functions}
        self._weights: dict[int, tuple[Any, Tensor]] = {}  # By the identity of a TensorProto, which this keeps alive.

    def graph(self, graph: Any, frame: _Frame) -> list[Any]:
        """Records a graph whose inputs are in ``frame``, and gives its outputs."""
        frame.values.update({tensor.name: tensor for tensor in graph.initializer})
        for sparse in graph.sparse_initializer:
            self.problems.add("sparse tensors are not supported", f"the initializer {sparse.values.name!r}")
            frame.values[sparse.values.name] = _MISSING
        self._nodes(graph.node, frame)
        return [self._value(info.name, frame) for info in graph.output]

    def _nodes(self, nodes: Sequence[Any], frame: _Frame) -> None:
        if frame.depth > MAX_DEPTH:
            raise self._model.damaged(f"its functions call themselves, or nest more than {MAX_DEPTH} deep")
        for node in nodes:
            inputs = [self._value(name, frame) if name else None for name in node.input]
            try:
                results = self._node(node, inputs, frame)
            except _Reported:
                results = self._in_place_of(node, inputs, frame)
            except (
                Refusal,
                ValueError,
                TypeError,
                LookupError,
                ArithmeticError,
                AttributeError,
                CaptureError,
                ExecutionError,
            ) as error:
                # All but Refusal come from operands or attributes that break the op's definition.
                if frame.standard:
                    raise
                if not self._placeholders.may_cause(error, inputs):
                    why = error if isinstance(error, Refusal | OpstreamError) else _invalid_operands(node, frame)
                    unsupported = isinstance(error, Refusal)
                    self.problems.add(f"{kind_of(node)}: {why}", _location(node, frame), unsupported=unsupported)
                results = self._in_place_of(node, inputs, frame)
            self._placeholders.follow(inputs, results)
            frame.values.update(zip(node.output, results, strict=False))

    def _in_place_of(self, node: Any, inputs: list[Any], frame: _Frame) -> list[Any]:
        """The outputs of a node that failed."""
        found = self._placeholders.outputs_of(node, inputs, frame.opset, is_outermost=not frame.depth)
        return [found.get(name, _MISSING) for name in node.output]

    def _node(self, node: Any, inputs: list[Any], frame: _Frame) -> Sequence[Any]:
        scope = frame.scope if frame.standard else "/".join(filter(None, [frame.scope, *node.name.split("/")]))
        inner = attrs.evolve(frame, scope=scope, depth=frame.depth + 1)
        if function := self._functions.get((node.domain, node.op_type, node.overload)):
            return self._call(function, node, inputs, inner)
        try:
            unknown = f"it needs {node.op_type}, an unknown op" if frame.standard else "an unknown op"
            schema = schema_of(node, frame.opsets, unknown)
            if any(value is _MISSING for value in inputs):
                check_unseen(node, frame.opsets)
                raise _Reported
        except (Refusal, _Reported):
            self._report_subgraphs(node, inner)
            raise
        if schema and not (schema.deprecated or frame.standard):  # The checker refuses deprecated ops, which still run.
            check_node(node, frame.opset)
        with attributed_to(Origin("", 0, scope)):
            try:
                return self._by_rule(node, schema, inputs, inner)
            except Refusal:
                self._report_subgraphs(node, inner)
                if schema is None:
                    raise
                halves = half_outputs(schema, node, inputs)  # A body is computed in f32, and rounded once.
                inputs = list(map(wide, inputs)) if halves else inputs
                if not has_body(schema) or not (body := body_of(schema, node, inputs, frame.opset)):
                    raise
            results = self._call(body, node, inputs, attrs.evolve(inner, standard=True))
            return [
                cast(out, halves[name]) if name in halves else out
                for name, out in zip(node.output, results, strict=True)
            ]

    def _by_rule(self, node: Any, schema: Any, inputs: list[Any], frame: _Frame) -> Sequence[Any]:
        if (rule := rule_for(node, schema)) is None:
            if named := dims_in([one.shape for one in inputs if isinstance(one, Tensor)]):
                raise needs_numbers("ONNX's definition of it", named)
            raise Refusal("ONNX does not define it for these operands")
        while inputs and inputs[-1] is None:
            inputs = inputs[:-1]
        check_signature(rule, node, len(inputs))
        attributes = {attribute.name: self._attribute(attribute, frame) for attribute in node.attribute}
        try:
            result = rule(Node(frame.opset, list(node.output)), *inputs, **attributes)
        except UndecidedError as error:
            raise needs_numbers("what it does", error.dims) from None
        results = [recorder().folded(value) for value in (result if isinstance(result, tuple) else (result,))]
        if any(node.output[len(results) :]):
            raise Refusal(f"it is not supported with {len(node.output)} outputs")
        return results

    def _call(self, function: Any, node: Any, inputs: list[Any], frame: _Frame) -> list[Any]:
        if len(inputs) > len(function.input) or len(node.output) > len(function.output):
            raise InvalidOpError("it has more inputs or outputs than its function")
        arguments = {attribute.name: attribute for attribute in (*function.attribute_proto, *node.attribute)}
        values = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        frame = attrs.evolve(frame, values=collections.ChainMap(values), opsets={**frame.opsets, **opsets_of(function)})
        self._nodes([with_arguments(inner, arguments) for inner in function.node], frame)
        pairs = zip(node.output, function.output, strict=False)
        return [self._value(name, frame) if wanted else None for wanted, name in pairs]

    def _report_subgraphs(self, node: Any, frame: _Frame) -> None:
        """Lists what can be told of the subgraphs of a node that is not recorded."""
        for inner in (inner for attribute in node.attribute for inner in attribute.g.node):
            try:
                if (inner.domain, inner.op_type, inner.overload) not in self._functions:
                    check_unseen(inner, frame.opsets)
            except (Refusal, InvalidOpError) as error:
                self.problems.add(f"{kind_of(inner)}: {error}", _location(inner, frame))
            self._report_subgraphs(inner, frame)

    def _value(self, name: str, frame: _Frame) -> Any:
        if name not in frame.values:
            raise self._model.damaged(f"{name!r} is used before anything makes it")
        value = frame.values[name]
        if not isinstance(value, onnx.TensorProto):
            return value
        if id(value) not in self._weights:
            try:
                self._weights[id(value)] = value, recorder().tensor(self._model.array(value), name=name)
            except Refusal as refusal:
                self.problems.add(str(refusal), f"the initializer {name!r}")
                return _MISSING
        return self._weights[id(value)][1]

    def _attribute(self, attribute: Any, frame: _Frame) -> Any:
        """The attribute as a Python value. A tensor is an array, and a subgraph a function that records it."""
        value = onnx.helper.get_attribute_value(attribute)
        match attribute.type:
            case onnx.AttributeProto.STRING:
                return value.decode()
            case onnx.AttributeProto.STRINGS:
                return [text.decode() for text in value]
            case onnx.AttributeProto.TENSOR:
                return self._model.array(value)
            case onnx.AttributeProto.GRAPH:
                return functools.partial(self._subgraph, value, frame)
        return value

    def _subgraph(self, graph: Any, frame: _Frame, *inputs: Any) -> list[Any]:
        if len(inputs) != len(graph.input):
            raise InvalidOpError(f"its subgraph takes {len(graph.input)} inputs, but gets {len(inputs)}")
        values = frame.values.new_child({info.name: value for info, value in zip(graph.input, inputs, strict=True)})
        results = self.graph(graph, attrs.evolve(frame, values=values))
        if any(value is _MISSING for value in results):
            raise _Reported
        return results


def _location(node: Any, frame: _Frame) -> str:
    name = node.name or f"the node that makes {next(filter(None, node.output), 'nothing')!r}"
    return f"{name} in {frame.scope}" if frame.scope else str(name)


def _invalid_operands(node: Any, frame: _Frame) -> str:
    values = (frame.values.get(name) for name in node.input)
    shapes = [list(one.dims if isinstance(one, onnx.TensorProto) else getattr(one, "shape", ())) for one in values]
    names = ", ".join(str(attribute.name) for attribute in node.attribute)
    return f"its operands, of shapes {shapes}, do not fit its definition" + (f" with this {names}" if names else "")
