"""What it costs to capture one op, origins included, beside `torch.jit.trace`."""

import warnings

import torch

import router
from benchmarks.chain import INPUT, OPS, Chain, TorchChain, check_chain
from benchmarks.harness import Benchmark, report
from router import Client


def main() -> None:
    warnings.filterwarnings("ignore", message=".*torch.jit.trace.*")  # It is deprecated, and says so at each call.
    with Client() as client:
        chain, torch_chain, x = Chain(client), TorchChain(), torch.from_numpy(INPUT)
        check_chain(client.run(router.capture(chain.run, INPUT), INPUT).numpy())
        benchmark = Benchmark(
            name="capture a chain, per op",
            ours=lambda: router.capture(chain.run, INPUT),
            theirs=lambda: torch.jit.trace(torch_chain.run, x, check_trace=False),  # type: ignore[no-untyped-call]
            peer="torch.jit.trace",
            units=OPS,
        )
        report([benchmark])


if __name__ == "__main__":
    main()
