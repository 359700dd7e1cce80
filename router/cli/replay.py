"""`opstream replay`: run a stream."""

import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path

import click
import numpy as np

import ir
from ir.dtype import Array
from ir.tree import Tree
from router import Client, Tensor
from router.cli import options
from router.cli.arrays import read_inputs, write_outputs
from router.cli.destination import open_destination
from router.cli.jsonform import print_json, tensor_json
from router.cli.streams import open_graph
from router.cli.terminal import print_lines, print_table

_STATISTICS = ("min", "mean", "max")


@click.command("replay")
@options.file
@options.runner
@options.routes
@options.strict
@click.option("--explain", is_flag=True, help="Show where each op would run and why, and run nothing.")
@options.inputs
@click.option("--output", type=options.PATH, metavar="FILE.npz", help="Save the outputs by name; bf16 as f32.")
@options.recover
@options.as_json
def command(
    file: Path,
    runner: str,
    routes: dict[str, str],
    strict: bool,
    explain: bool,
    inputs: Sequence[str],
    output: Path | None,
    recover: bool,
    as_json: bool,
) -> None:
    """Run a stream and describe its outputs."""
    graph = open_graph(file, recover=recover)
    if explain:
        with Client(runner, routes, strict) as client:
            explanation = client.explain(graph)
        if as_json:
            print_json({"ops": explanation.to_json(), "bytes_moved": explanation.bytes_moved})
        else:
            print_lines(str(explanation).split("\n"))
        return
    arrays = read_inputs(graph, inputs)
    with (
        open_destination(output, source=file) if output else nullcontext() as archive,
        Client(runner, routes, strict) as client,
    ):
        start = time.perf_counter()
        results = _run(client, graph, arrays)
        seconds = time.perf_counter() - start
        if archive is not None:
            write_outputs(archive, results)

    if as_json:
        outputs = [tensor_json(name, graph.outputs[name]) | _statistics(array) for name, array in results.items()]
        print_json({"runner": runner, "op_count": len(graph.ops), "seconds": seconds, "outputs": outputs})
        return
    rows = ((name, str(graph.outputs[name]), *_cells(array)) for name, array in results.items())
    print_table(("output", "type", *_STATISTICS), rows, right=_STATISTICS)
    saved = f" Saved the outputs to {output}." if output else ""
    print_lines(["", f"Ran {len(graph.ops):,} ops on {runner} in {seconds * 1000:,.1f} ms.{saved}"])


def _run(client: Client, graph: ir.Graph, inputs: Mapping[str, Array]) -> dict[str, Array]:
    tensors: list[Tensor] = []
    Tree.of(client.run(graph, **inputs), tensors)
    return {name: tensor.numpy() for name, tensor in zip(graph.outputs, tensors, strict=True)}


def _statistics(array: Array) -> dict[str, float | None]:
    if array.size == 0:
        return dict.fromkeys(_STATISTICS)
    with np.errstate(all="ignore"):
        values = (array.min().item(), array.mean(dtype=np.float64).item(), array.max().item())
    return dict(zip(_STATISTICS, values, strict=True))


def _cells(array: Array) -> list[str]:
    return ["-" if value is None else f"{value:.6g}" for value in _statistics(array).values()]
