"""Writes a graph as an ONNX model."""

import os
from typing import Any

from ir import Graph, InvalidOpError, OpIr, UnsupportedOpError, verify
from ir.codec.records import little_endian
from ir.dim import UndecidedError, recording
from ir.extras import require
from ir.files import atomic_write, is_replaceable
from ir.graph_data import all_dims
from ir.onnx import Emitter
from ir.onnx.emitter import Value
from ir.onnx.model import offsets, to_model
from ir.onnx.sizes import SizeEmitter
from ir.passes.liveness import without_dead_ops
from ir.text import printable
from ir.tree import unique_name
from router.listing import abridged

MAX_INLINE_BYTES = 1800 << 20  # A protobuf message is limited to 2 GiB.


def to_onnx(graph: Graph, path: str | os.PathLike[str] | None = None) -> Any:
    """The graph as an ``onnx.ModelProto``, which is also saved to ``path`` if that is given.

    Named sizes become dynamic axes. Each state becomes an input of its name, and an output with ``.next`` after that.
    Weights too large for one file go beside it, in ``path + ".data"``.
    """
    require("onnx")
    verify(graph)
    if not graph.outputs:
        raise InvalidOpError("the graph has no outputs, so there is nothing to export")
    given = [*graph.inputs.items(), *((name, graph.constants[name].ir) for name in graph.state)]
    wanted = [*graph.outputs.items(), *((f"{name}.next", tensor) for name, tensor in graph.state.items())]
    ops = without_dead_ops(graph.ops, [tensor.id for _, tensor in wanted])
    used = {tensor.id for op in ops for tensor in op.inputs} | {tensor.id for _, tensor in wanted}
    constants = {name: one for name, one in graph.constants.items() if one.ir.id in used and name not in graph.state}

    taken: set[str] = set()  # In ONNX, inputs, outputs and constants share one namespace.

    def claim(name: str) -> str:
        taken.add(name := unique_name(name or "unnamed", taken))
        return name

    inputs = {claim(name): tensor for name, tensor in given}
    outputs = {claim(name): tensor for name, tensor in wanted}
    constants = {claim(name): constant for name, constant in constants.items()}
    emitter = SizeEmitter(graph.inputs, taken) if all_dims(graph) else Emitter(guarded=False, taken=taken)
    emitter.weights = {constant.ir.id: constant.numpy() for constant in constants.values()}
    for name, tensor in (*inputs.items(), *((name, constant.ir) for name, constant in constants.items())):
        emitter.values[tensor.id] = Value(name, tensor.dtype, is_constant=name in constants)

    problems: dict[str, list[str]] = {}
    for op in ops:
        try:
            with recording():
                emitter.add(op)
        except (UnsupportedOpError, UndecidedError) as error:
            problems.setdefault(_reason(op, error), []).append(str(op.origin or "an unknown place"))
            emitter.values.update({tensor.id: Value("missing", tensor.dtype) for tensor in op.outputs})
    if problems:
        lines = [
            printable(f"  {why}, at {abridged(dict.fromkeys(places), 5, counted=True)}")
            for why, places in problems.items()
        ]
        raise UnsupportedOpError("\n".join(["the graph cannot be exported:", *lines]))

    weights = {name: emitter.weights[constant.ir.id] for name, constant in constants.items()}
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


def _reason(op: OpIr, error: Exception) -> str:
    if not isinstance(error, UndecidedError):
        return str(error)
    return f"ONNX can express {op.name} only with a number for {' and '.join(error.dims)}; give one with with_sizes"
