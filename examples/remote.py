"""Run live ops and replay a graph on a server, and compare the results with local ones.

ADDRESS is tcp://HOST:PORT or tls://HOST:PORT. Without one, this starts a server of its own on loopback.
"""

import contextlib
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import click
import numpy as np

import ir
import router
from router import Client, ops


@contextlib.contextmanager
def own_server() -> Iterator[str]:
    """Runs `opstream serve` on a free port, and gives its address."""
    command = [sys.executable, "-m", "router", "serve", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout is not None
            yield server.stdout.readline().removeprefix("listening on ").strip()
        finally:
            server.terminate()


def small_network(random: np.random.Generator) -> ir.Graph:
    weight = random.standard_normal((8, 3, 3, 3), np.float32)
    return router.capture(lambda x: ops.relu(ops.conv2d(x, weight)), np.zeros((1, 3, 32, 32), np.float32))


def show_live_ops(remote: Client, address: str) -> None:
    total = remote.tensor(0)
    for number in range(1, 1001):
        total = total + number  # Streamed in batches: only the read below waits for the server.
    print(f"{address} added up 1 to 1000: {total.item()}")


def show_replay(remote: Client, graph: ir.Graph, random: np.random.Generator) -> None:
    inputs = [random.random(tensor.shape).astype(tensor.dtype.numpy) for tensor in graph.inputs.values()]
    there = remote.run(graph, *inputs).numpy()  # The graph and its weights are sent once. Later runs name it by an id.
    with Client() as local:
        here = local.run(graph, *inputs).numpy()
    print(f"It replayed {len(graph.ops)} ops. Largest difference from a local replay: {np.abs(there - here).max():g}")


@click.command(help=__doc__)
@click.argument("address", required=False)
@click.option(
    "--graph",
    "path",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A saved graph that returns one tensor, to replay on random inputs.  [default: a small conv]",
)
def main(address: str | None, path: Path | None) -> None:
    random = np.random.default_rng(0)
    try:
        graph = ir.load(path) if path else small_network(random)
        with contextlib.nullcontext(address) if address else own_server() as place, Client(place) as remote:
            show_live_ops(remote, place)
            show_replay(remote, graph, random)
    except ir.OpstreamError as error:
        raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main()
