"""Finds the cheapest placement of a graph's ops, by the measured costs."""

from collections.abc import Collection, Mapping

import numpy as np

from ir.dtype import Array
from router.tools.tuning.costs import Link, Workload
from router.tools.tuning.deadline import stop_if_cancelled
from router.tools.tuning.routes import Placement


def cheapest(
    workload: Workload, seconds: Mapping[str, Array], links: Mapping[str, Link], resident: Collection[int], cut: float
) -> Placement:
    """By dynamic programming over the ways to cut the ops, in order, into stretches.

    A stretch costs its ops' times, the bytes that enter it, and the bytes and a round trip for each tensor that leaves
    it. Everything passes through the client, so only the link of the stretch's own runner counts.

    Args:
        seconds: For each runner, the time of each op. It is infinite where the runner must not get the op, and each op
            is finite somewhere.
        resident: The handles that need not come from the client, nor go back to it: constants and state.
        cut: What each further stretch costs.
    """
    graph, names, order = workload.graph, list(seconds), workload.repeated
    times = np.stack(list(seconds.values()))
    latency = np.array([[links[name].latency] for name in names])
    per_byte = np.array([[1 / links[name].bandwidth] for name in names])
    last_read = {tensor.id: step for step, index in enumerate(order) for tensor in graph.ops[index].inputs}
    results = {tensor.id for tensor in graph.outputs.values()}.difference(resident)
    resident = set(resident).difference(tensor.id for index in order for tensor in graph.ops[index].outputs)

    # For each runner and start: the least cost up to there, plus that of one stretch from there to the current op.
    costs, total = np.empty((len(names), len(order))), -cut
    made: dict[int, int] = {}
    touched: dict[int, int] = {}
    choices = []
    for step, index in enumerate(order):
        stop_if_cancelled()
        op, open_costs = graph.ops[index], costs[:, : step + 1]
        costs[:, step] = total + cut
        open_costs += times[:, index, None]
        for tensor in {tensor.id: tensor for tensor in op.inputs if tensor.id not in resident}.values():
            open_costs[:, touched.get(tensor.id, -1) + 1 :] += tensor.nbytes * per_byte
            touched[tensor.id] = step
            if last_read[tensor.id] == step and tensor.id in made and tensor.id not in results:
                open_costs[:, : made[tensor.id] + 1] -= latency + tensor.nbytes * per_byte  # It need not leave.
        for tensor in op.outputs:
            if tensor.id not in resident and (tensor.id in last_read or tensor.id in results):
                open_costs += latency + tensor.nbytes * per_byte
                made[tensor.id] = touched[tensor.id] = step
        choices.append(choice := divmod(int(open_costs.argmin()), step + 1))
        total = float(costs[choice])

    chosen, end = dict[int, int](), len(order)
    while end:
        runner, start = choices[end - 1]
        chosen |= dict.fromkeys(order[start:end], runner)
        end = start
    return tuple(names[runner] for runner in _completed(chosen, times))


def _completed(chosen: Mapping[int, int], times: Array) -> list[int]:
    """An op that runs once or never goes with the next one, if that one's runner may have it."""
    neighbour, found = chosen[max(chosen)] if chosen else 0, []
    for index in reversed(range(times.shape[1])):
        neighbour = chosen.get(index, neighbour)
        found.append(neighbour if np.isfinite(times[neighbour, index]) else int(times[:, index].argmin()))
    return found[::-1]
