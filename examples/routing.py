"""Run one program with its convolutions on one runner and its head on another, live and as a replayed graph."""

import contextlib
import importlib.util
import subprocess
import sys
from collections.abc import Iterator

import click
import numpy as np

import ir
import router
from router import Client, Tensor, ops

rng = np.random.default_rng(0)
IMAGE, FIRST, SECOND, WEIGHT = (
    rng.normal(0, 0.2, shape).astype(np.float32) for shape in [(4, 3, 32, 32), (8, 3, 3, 3), (16, 8, 3, 3), (16, 10)]
)


def network(image: Tensor) -> Tensor:
    """An ordinary model, with no mention of runners."""
    with router.scope("body"):
        x = ops.max_pool2d(ops.relu(ops.conv2d(image, FIRST, padding=1)), 2)
        x = ops.adaptive_avg_pool2d(ops.relu(ops.conv2d(x, SECOND, padding=1)), 1)
    with router.scope("head"):
        return ops.softmax(ops.linear(ops.flatten(x, 1), WEIGHT))


@contextlib.contextmanager
def loopback_server() -> Iterator[str]:
    command = [sys.executable, "-m", "router", "serve", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            assert server.stdout is not None
            if not (line := server.stdout.readline()):
                raise click.ClickException("the server did not start; run opstream serve to see why")
            yield line.split()[-1]
        finally:
            server.terminate()


@click.command(help=__doc__)
@click.option("--conv", metavar="SPEC", help="The runner for convolutions.  [default: torch if it is installed]")
@click.option("--head", metavar="SPEC", help="The runner for the head.  [default: a server started on loopback]")
def main(conv: str | None, head: str | None) -> None:
    conv = conv or ("torch" if importlib.util.find_spec("torch") else "numpy")
    graph = router.capture(network, IMAGE)
    try:
        with (
            contextlib.nullcontext(head) if head else loopback_server() as address,
            Client("numpy", routes={"conv*": conv, "scope:head": address}) as client,
            Client("numpy") as plain,
        ):
            print(client.explain(graph), end="\n\n")
            expected = plain.run(graph, IMAGE)
            for way, result in (("live", network(client.tensor(IMAGE))), ("replayed", client.run(graph, IMAGE))):
                difference = ops.max(abs(result.to(plain) - expected)).item()
                print(f"Largest difference from NumPy alone, {way}: {difference:.2g}")
    except ir.OpstreamError as error:
        raise click.ClickException(str(error)) from error


if __name__ == "__main__":
    main()
