"""A server on loopback, beside `torch.distributed.rpc`, a bare socket and a local client."""

import contextlib
import multiprocessing
import os
import socket
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch.distributed import rpc

from benchmarks.chain import INPUT, OPS, Chain, TorchChain, check_chain
from benchmarks.harness import Benchmark, report
from benchmarks.relay import LOOPBACK
from examples.resnet18 import SIDE, capture_resnet18
from router import Client, ops

BULK = np.ones(128_000_000 // 4, np.float32)


@contextlib.contextmanager
def server() -> Iterator[str]:
    command = [sys.executable, "-m", "router", "serve", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        assert process.stdout is not None
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            process.terminate()


def _join_rpc(rank: int, port: int) -> None:
    warnings.simplefilter("ignore")
    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["TP_SOCKET_IFNAME"] = socket.if_nameindex()[0][1]
    options = rpc.TensorPipeRpcBackendOptions(init_method=f"tcp://{LOOPBACK}:{port}")
    rpc.init_rpc(f"rank{rank}", rank=rank, world_size=2, rpc_backend_options=options)  # type: ignore[no-untyped-call]
    if rank:
        rpc.shutdown()


@contextlib.contextmanager
def rpc_worker() -> Iterator[str]:
    with socket.create_server((LOOPBACK, 0)) as probe:
        port = probe.getsockname()[1]
    worker = multiprocessing.get_context("spawn").Process(target=_join_rpc, args=(1, port), daemon=True)
    worker.start()
    _join_rpc(0, port)
    try:
        yield "rank1"
    finally:
        rpc.shutdown()
        worker.join()


def _on_references(function: Callable[..., torch.Tensor], *references: "rpc.RRef[torch.Tensor]") -> torch.Tensor:
    return function(*(reference.local_value() for reference in references))


def rpc_chain(worker: str) -> Callable[[], object]:
    """The chain with its weights and each result kept on the worker, and one read at the end."""
    layers = [[rpc.remote(worker, torch.clone, (part,)) for part in layer] for layer in TorchChain().layers]

    def run() -> torch.Tensor:
        x = rpc.remote(worker, torch.clone, (torch.from_numpy(INPUT),))
        for weight, bias in layers:
            x = rpc.remote(worker, _on_references, (_linear, x, weight, bias))
            x = rpc.remote(worker, _on_references, (torch.relu, x))
        result: torch.Tensor = x.to_here()
        return result

    check_chain(run().numpy())
    return run


def _linear(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.linear(x, weight, bias)


def _receive(connection: socket.socket) -> memoryview | None:
    """BULK's bytes in a new array, as a receiver that keeps what it gets needs."""
    whole = rest = np.empty(BULK.nbytes, np.uint8).data
    while rest:
        if not (count := connection.recv_into(rest)):
            return None
        rest = rest[count:]
    return whole


def _echo(port: int) -> None:
    with socket.create_connection((LOOPBACK, port)) as connection:
        while data := _receive(connection):
            connection.sendall(data)


@contextlib.contextmanager
def bare_socket() -> Iterator[Callable[[], object]]:
    with socket.create_server((LOOPBACK, 0)) as listener:
        multiprocessing.get_context("spawn").Process(target=_echo, args=listener.getsockname()[1:], daemon=True).start()
        with listener.accept()[0] as connection:

            def there_and_back() -> object:
                connection.sendall(BULK.data)
                return _receive(connection)

            yield there_and_back


def benchmarks(remote: Client, local: Client) -> Iterator[Benchmark]:
    def chain_on(client: Client) -> Callable[[], object]:
        chain = Chain(client)
        check_chain(chain.run(client.tensor(INPUT)).numpy())
        return lambda: chain.run(client.tensor(INPUT)).numpy()

    def resnet_on(client: Client) -> Callable[[], object]:
        graph, image = capture_resnet18(client, 1), np.ones((1, 3, SIDE, SIDE), np.float32)
        return lambda: client.run(graph, image).numpy()

    name = "a chain of small ops, per op"
    yield Benchmark(name=name, ours=chain_on(remote), theirs=chain_on(local), peer="local client", units=OPS)
    yield Benchmark(name="replay ResNet-18", ours=resnet_on(remote), theirs=resnet_on(local), peer="local client")
    with bare_socket() as echo:
        yield Benchmark(
            name="128 MB there and back",
            ours=lambda: remote.tensor(BULK).numpy(),
            theirs=echo,
            peer="bare socket",
        )
    with rpc_worker() as worker:
        peer = "torch.distributed.rpc"
        yield Benchmark(name=name, ours=chain_on(remote), theirs=rpc_chain(worker), peer=peer, units=OPS)
        yield Benchmark(
            name="upload, one op, read",
            ours=lambda: ops.relu(remote.tensor(INPUT)).numpy(),
            theirs=lambda: rpc.rpc_sync(worker, torch.relu, (torch.from_numpy(INPUT),)),
            peer=peer,
        )


def main() -> None:
    with server() as address, Client(address) as remote, Client() as local:
        report(benchmarks(remote, local))


if __name__ == "__main__":
    main()
