"""What it costs to record and run one op live, beside PyTorch eager."""

import torch

from benchmarks.chain import INPUT, OPS, Chain, TorchChain, check_chain
from benchmarks.harness import Benchmark, report
from router import Client


def main() -> None:
    with Client() as client, torch.inference_mode():
        chain, torch_chain = Chain(client), TorchChain()
        check_chain(chain.run(client.tensor(INPUT)).numpy())
        benchmark = Benchmark(
            name="record and run a chain, per op",
            ours=lambda: chain.run(client.tensor(INPUT)).numpy(),
            theirs=lambda: torch_chain.run(torch.from_numpy(INPUT)).numpy(),
            peer="PyTorch eager",
            units=OPS,
        )
        report([benchmark])


if __name__ == "__main__":
    main()
