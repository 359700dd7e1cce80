"""Makes an ONNX model of an emitter's nodes."""

from collections.abc import Mapping
from typing import Any

from ir.codec.sizes import packed, unpacked
from ir.dim import Dim, expressions_in, same
from ir.dtype import Array, DType
from ir.extras import require
from ir.onnx.emitter import OPSET, Body, Emitter, Node, Value
from ir.tensor import Shape

Ports = Mapping[str, tuple[Value, Shape | None]]

_IR_VERSION = 9
_SIZE = "opstream.size."  # ONNX has only a text for a dynamic axis. Its range or expression is noted in the metadata.


def to_model(
    emitter: Emitter, inputs: Ports, outputs: Ports, weights: Mapping[str, Array], external: str | None = None
) -> Any:
    """A ``ModelProto``, whose outputs have the names that are their keys.

    Args:
        external: A file in which ``weights`` are stored, at their ``offsets``. By default they are in the model.
    """
    onnx = require("onnx")

    def element_type(dtype: DType) -> int:
        return int(onnx.helper.np_dtype_to_tensor_dtype(dtype.numpy))

    def described(ports: Ports) -> list[Any]:
        return [
            onnx.helper.make_tensor_value_info(name, element_type(value.dtype), shape and declared(shape))
            for name, (value, shape) in ports.items()
        ]

    def attribute(value: Any) -> Any:
        if not isinstance(value, Body):
            return element_type(value) if isinstance(value, DType) else value
        info = onnx.helper.make_tensor_value_info
        given = zip(value.inputs, value.ranks, strict=True)
        reads = [info(one.name, element_type(one.dtype), [None] * rank) for one, rank in given]
        writes = [info(one.name, element_type(one.dtype), None) for one in value.outputs]
        return onnx.helper.make_graph(list(map(made, value.nodes)), "body", reads, writes)

    def made(node: Node) -> Any:
        names = ([value.name if value else "" for value in side] for side in (node.inputs, node.outputs))
        attributes = {key: attribute(value) for key, value in node.attributes.items()}
        return onnx.helper.make_node(node.kind, *names, node.name, **attributes)

    model = onnx.helper.make_model(
        onnx.helper.make_graph([], "opstream", described(inputs), described(outputs)),
        opset_imports=[onnx.helper.make_opsetid("", OPSET)],
        ir_version=_IR_VERSION,
        producer_name="opstream",
    )
    sizes = expressions_in([shape for _, shape in inputs.values()])
    notes = {_SIZE + size.name: packed(size).data.hex() for size in sizes if not _is_plain(size)}
    onnx.helper.set_model_props(model, notes)
    graph = model.graph
    graph.node.extend(map(made, emitter.nodes))
    for name, (value, _) in outputs.items():
        if name != value.name:
            graph.node.append(onnx.helper.make_node("Identity", [value.name], [name]))
    for name, array in {**emitter.arrays, **({} if external else weights)}.items():
        graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    for (name, array), offset in zip(weights.items(), offsets(weights), strict=True) if external else ():
        tensor = graph.initializer.add(name=name, dims=array.shape, data_type=element_type(DType.of(array.dtype)))
        tensor.data_location = onnx.TensorProto.EXTERNAL
        for key, text in (("location", external), ("offset", offset), ("length", array.nbytes)):
            tensor.external_data.add(key=key, value=str(text))
    return model


def declared(shape: Shape) -> list[int | str]:
    """A shape as ONNX declares it, with the text of each named size or expression."""
    return [size.name if isinstance(size, Dim) else size for size in shape]


def _is_plain(size: Dim) -> bool:
    return size.name.isidentifier() and same(size, Dim(size.name))


def noted_sizes(model: Any) -> dict[str, int]:
    """What the texts of a model's dynamic axes stand for, if ``to_model`` made it. Raises if the notes are damaged."""
    notes = [note for note in model.metadata_props if isinstance(note.key, str) and note.key.startswith(_SIZE)]
    return {note.key.removeprefix(_SIZE): unpacked(bytes.fromhex(note.value)) for note in notes}


def offsets(weights: Mapping[str, Array]) -> list[int]:
    """Where each weight starts in an external file: on a page of its own, so that it can be mapped."""
    found, end = [], 0
    for array in weights.values():
        found.append(end + -end % 4096)
        end = found[-1] + array.nbytes
    return found
