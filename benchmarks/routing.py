"""What a routing rule that moves nothing adds to a replay, on a chain of ops so small that any overhead shows."""

import functools
import statistics
import timeit

import ir
import router
from benchmarks.chain import INPUT, Chain, check_chain
from benchmarks.harness import duration, new_table, show
from router import Client
from runners import NumpyRunner

ROUNDS, CALLS = 200, 10


def replay(client: Client, graph: ir.Graph) -> None:
    client.run(graph, INPUT).numpy()


def main() -> None:
    clients = {
        "no rules": Client(),
        "a rule that matches no op": Client(routes={"conv*": NumpyRunner()}),
        "a rule that takes every op": Client(routes={lambda op: True: NumpyRunner()}),
    }
    work = {}
    for name, client in clients.items():
        graph = router.capture(Chain(client).run, INPUT)
        check_chain(client.run(graph, INPUT).numpy())
        assert client.stats().moved_bytes == 0
        work[name] = functools.partial(replay, client, graph)
    # The difference is smaller than a noisy machine's drift, so turns are short and many. No threads spin between them.
    turns = [
        [timeit.timeit(call, "gc.enable()", number=CALLS) / CALLS for call in work.values()] for _ in range(ROUNDS)
    ]
    medians = list(map(statistics.median, zip(*turns, strict=True)))
    table = new_table("replay a chain with", "time", "ratio to no rules")
    for name, seconds in zip(work, medians, strict=True):
        table.add_row(name, duration(seconds), f"{seconds / medians[0]:.3f}x")
    show(table)


if __name__ == "__main__":
    main()
