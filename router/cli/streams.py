"""Opening the streams that a command was given. An ONNX model is imported."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
import click

import ir
from ir.codec.sniff import why_not_a_stream
from ir.dim import differ, dims_in
from ir.extras import require
from ir.graph_data import all_dims
from ir.loading import read_file
from ir.memory import DefaultLimit, default_memory
from ir.tensor import Shape
from router.cli.failures import BadInputError, warn
from router.cli.inputs import shapes_in_files
from router.cli.options import SHAPES
from router.cli.paths import is_same_file
from router.concrete import at_sizes_of
from router.importers.onnx import from_onnx


def open_graph(path: Path, *, recover: bool, max_memory: int | None = None, keep_names: bool = False) -> ir.Graph:
    """Load `path`, leaving each weight unread until it is used. Recovery reads them all, to find damage in them too.

    Named sizes take the numbers in the command's `--shape`, or for an ONNX model those in its `--input` files. With
    `keep_names`, a stream's stay named, and `at_given_sizes` binds them.
    """
    return open_graphs([path], recover=recover, max_memory=max_memory, keep_names=keep_names)[0]


def open_graphs(
    paths: Sequence[Path], *, recover: bool, max_memory: int | None = None, keep_names: bool = False
) -> list[ir.Graph]:
    """`open_graph` for files that are to be compared. A model's open sizes may also come from a stream's inputs."""
    given: Mapping[str, Shape] = click.get_current_context().meta.get(SHAPES, {})
    unused, named = dict(given), set[str]()
    graphs: dict[Path, ir.Graph] = {}
    for path in sorted(paths, key=is_onnx):
        if known := [graph for other, graph in graphs.items() if is_same_file(path, other)]:
            graphs[path] = known[0]  # A pipe can be read only once.
        elif is_onnx(path):
            graph = from_onnx(path, _shapes(path, unused, next(iter(graphs.values()), None)))
            # A stream may have taken some of the names, which the model has too.
            graph = _with_given_sizes(graph, {name: given[name] for name in given if name in all_dims(graph)})
            graphs[path] = attrs.evolve(graph, max_memory=max_memory or DefaultLimit(default_memory()))
        else:
            graph, damage = read_file(path, mmap=True, recover=recover, max_memory=max_memory)
            if damage:
                count = len(graph.ops)
                warn(f"{path} is cut off or damaged at byte {damage.offset}; using the {count:,} ops before that")
            graphs[path] = graph if keep_names else _with_given_sizes(graph, given)
            if dims := all_dims(graph):
                named.update(dims)
                unused = {name: unused[name] for name in unused if name not in dims and name not in graph.inputs}
    if unused and not any(map(is_onnx, paths)):
        if named:
            listed = ", ".join(sorted(named))
            raise BadInputError(f"--shape: {next(iter(unused))!r} is not an input, nor one of the named sizes {listed}")
        warn(f"--shape is for an ONNX model or for named sizes, and the shapes in {paths[0]} are fixed")
    return [graphs[path] for path in paths]


def at_given_sizes(graph: ir.Graph) -> ir.Graph:
    return _with_given_sizes(graph, click.get_current_context().meta.get(SHAPES, {}))


def _with_given_sizes(graph: ir.Graph, given: Mapping[str, Shape]) -> ir.Graph:
    """The graph at those named sizes and inputs' shapes in `given` that it has."""
    if not given or not (dims := all_dims(graph)):
        return graph
    sizes = {name: shape[0] for name, shape in given.items() if name in dims and len(shape) == 1}
    shapes = {name: ir.Spec(shape) for name, shape in given.items() if name in graph.inputs and name not in sizes}
    if wrong := [name for name in given if name in dims and name not in sizes | shapes]:
        raise BadInputError(f"--shape: {wrong[0]!r} is one size, so it takes one number, not {list(given[wrong[0]])}")
    graph = at_sizes_of(graph.with_sizes(**sizes) if sizes else graph, shapes)
    if wrong := [name for name in shapes if differ(graph.inputs[name].shape, given[name])]:
        raise BadInputError(f"--shape: with the other sizes, the input {wrong[0]!r} must be {graph.inputs[wrong[0]]}")
    return graph


def is_onnx(path: Path) -> bool:
    if path.suffix.lower() != ".onnx" or not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:
        return why_not_a_stream(file.read(64)) is not None


def weight_files(model: Path) -> set[Path]:
    """The files in which the model's tensors, at any depth, keep their data."""
    import onnx
    from google.protobuf.message import Message

    files: set[Path] = set()
    pending: list[Any] = [onnx.load(model, "protobuf", load_external_data=False)]
    while pending:
        message = pending.pop()
        if isinstance(message, onnx.TensorProto):
            files |= {model.parent / entry.value for entry in message.external_data if entry.key == "location"}
            continue
        for field, value in message.ListFields():
            if field.message_type:
                pending += [value] if isinstance(value, Message) else value
    return files


def _shapes(model: Path, given: Mapping[str, Shape], other: ir.Graph | None) -> Mapping[str, Shape]:
    context = click.get_current_context()
    # With --batch-size, the files have more rows than the graph.
    assignments = () if context.params.get("batch_size") else context.params.get("inputs", ())
    if given or not (assignments or other):
        return given
    names = _input_names(model)
    theirs = {name: tensor.shape for name, tensor in other.inputs.items()} if other else {}
    if len(theirs) == len(names) and theirs.keys() != set(names):
        theirs = dict(zip(names, theirs.values(), strict=True))
    # A size that is named there may be a number in a file.
    theirs = {name: theirs[name] for name in names if name in theirs and not (assignments and dims_in(theirs[name]))}
    return theirs | shapes_in_files(names, assignments)


def _input_names(model: Path) -> list[str]:
    require("onnx")
    from router.importers.onnx.reading import open_model

    return [info.name for info in open_model(model).inputs]
