"""Writes a graph as an ONNX model."""

import os
from typing import Any

from ir import Graph, InvalidOpError, UnsupportedOpError, verify
from ir.codec.records import little_endian
from ir.extras import require
from ir.files import atomic_write, is_replaceable
from ir.onnx import Emitter
from ir.onnx.emitter import Value
from ir.onnx.model import offsets, to_model
from ir.passes.liveness import without_dead_ops
from ir.text import printable
from ir.tree import unique_name

MAX_INLINE_BYTES = 1800 << 20  # A protobuf message is limited to 2 GiB.


def to_onnx(graph: Graph, path: str | os.PathLike[str] | None = None) -> Any:
    """The graph as an ``onnx.ModelProto``, which is also saved to ``path`` if that is given.

    Weights too large for one file go beside it, in ``path + ".data"``.
    """
    require("onnx")
    verify(graph)
    if not graph.outputs:
        raise InvalidOpError("the graph has no outputs, so there is nothing to export")
    ops = without_dead_ops(graph.ops, [tensor.id for tensor in graph.outputs.values()])
    used = {tensor.id for op in ops for tensor in op.inputs} | {tensor.id for tensor in graph.outputs.values()}
    constants = {name: constant for name, constant in graph.constants.items() if constant.ir.id in used}

    taken: set[str] = set()  # In ONNX, inputs, outputs and constants share one namespace.

    def claim(name: str) -> str:
        taken.add(name := unique_name(name or "unnamed", taken))
        return name

    inputs = {claim(name): tensor for name, tensor in graph.inputs.items()}
    outputs = {claim(name): tensor for name, tensor in graph.outputs.items()}
    constants = {claim(name): constant for name, constant in constants.items()}
    emitter = Emitter(guarded=False, taken=taken)
    for name, tensor in (*inputs.items(), *((name, constant.ir) for name, constant in constants.items())):
        emitter.values[tensor.id] = Value(name, tensor.dtype, is_constant=name in constants)

    problems: dict[str, list[str]] = {}
    for op in ops:
        try:
            emitter.add(op)
        except UnsupportedOpError as error:
            problems.setdefault(str(error), []).append(str(op.origin or "an unknown place"))
            emitter.values.update({tensor.id: Value("missing", tensor.dtype) for tensor in op.outputs})
    if problems:
        lines = [
            printable(f"  {why}, at {', '.join(list(dict.fromkeys(places))[:5])}") for why, places in problems.items()
        ]
        raise UnsupportedOpError("\n".join(["the graph cannot be exported:", *lines]))

    weights = {name: constant.numpy() for name, constant in constants.items()}
    data_path = None
    if sum(array.nbytes for array in weights.values()) > MAX_INLINE_BYTES:
        if path is None:
            raise InvalidOpError("the weights are too large for a model in memory; give a path")
        if not is_replaceable(path):
            raise InvalidOpError(f"the weights are so large that they go beside the model, so {path} must be a file")
        with atomic_write(data_path := f"{os.fspath(path)}.data") as file:
            for array, offset in zip(weights.values(), offsets(weights), strict=True):
                file.seek(offset)
                file.write(little_endian(array))
    ports = [
        {name: (emitter.value(tensor), tensor.shape) for name, tensor in side.items()} for side in (inputs, outputs)
    ]
    model = to_model(emitter, ports[0], ports[1], weights, data_path and os.path.basename(data_path))
    if path is not None:
        with atomic_write(path) as file:
            file.write(model.SerializeToString())
    return model
