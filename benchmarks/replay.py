"""What it costs to replay one op of a captured graph, beside PyTorch eager."""

import torch

import router
from benchmarks.chain import INPUT, OPS, Chain, TorchChain, check_chain
from benchmarks.harness import Benchmark, report
from router import Client


def main() -> None:
    with Client() as client, torch.inference_mode():
        graph, torch_chain = router.capture(Chain(client).run, INPUT), TorchChain()
        check_chain(client.run(graph, INPUT).numpy())
        benchmark = Benchmark(
            name="replay a chain, per op",
            ours=lambda: client.run(graph, INPUT).numpy(),
            theirs=lambda: torch_chain.run(torch.from_numpy(INPUT)).numpy(),
            peer="PyTorch eager",
            units=OPS,
        )
        report([benchmark])


if __name__ == "__main__":
    main()
