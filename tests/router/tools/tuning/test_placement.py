import itertools

import numpy as np
import pytest

import router
from router import ops
from router.tools.tuning.costs import Link, Workload
from router.tools.tuning.placement import cheapest


def random_graph(random):
    def function(x):
        values = [x]
        for _ in range(6):
            a, b = (values[index] for index in random.integers(len(values), size=2))
            values.append(ops.concat([a, b, values[-1]]) if random.random() < 0.6 else values[-1][:1])
        return values[-1], values[3]

    return router.capture(function, np.zeros(2, np.float32))


def cost(graph, placement, seconds, links, cut):
    """Stretch by stretch, as `cheapest` defines it."""
    total = -cut
    for name, group in itertools.groupby(range(len(placement)), placement.__getitem__):
        inside, link = list(group), links[name]
        made = {x for index in inside for x in graph.ops[index].outputs}
        entering = {x for index in inside for x in graph.ops[index].inputs} - made
        leaving = made & {*graph.outputs.values(), *(x for op in graph.ops[inside[-1] + 1 :] for x in op.inputs)}
        total += cut + seconds[name][inside].sum() + len(leaving) * link.latency
        total += sum(x.nbytes for x in entering | leaving) / link.bandwidth
    return total


@pytest.mark.parametrize("seed", range(20))
def test_no_placement_is_cheaper(seed):
    random = np.random.default_rng(seed)
    graph = random_graph(random)
    count, cut = len(graph.ops), random.uniform(0, 0.3)
    seconds = {name: random.exponential(1, count) for name in "abc"}
    seconds["a"][random.integers(count)] = np.inf
    links = {name: Link(random.uniform(0, 0.3), random.uniform(30, 300)) for name in seconds}
    found = cheapest(Workload(graph, {}), seconds, links, (), cut)
    least = min(cost(graph, one, seconds, links, cut) for one in itertools.product(seconds, repeat=count))
    assert cost(graph, found, seconds, links, cut) == pytest.approx(least)


def test_work_on_constants_follows_its_neighbour_unless_that_may_not_have_it(client):
    weight = client.tensor(np.ones(2, np.float32))
    workload = Workload(router.capture(lambda x: x * ops.exp(weight), np.ones(2, np.float32)), {})
    links = dict.fromkeys("ab", Link(0, np.inf))
    for exp_on_b, expected in ((0, ("b", "b")), (np.inf, ("a", "b"))):
        seconds = {"a": np.array([0, 2.0]), "b": np.array([exp_on_b, 1.0])}
        assert cheapest(workload, seconds, links, workload.constants, 5) == expected


def test_new_state_that_a_later_op_reads_is_paid_for_if_it_crosses():
    graph = router.capture(lambda x: (new := ops.exp(x), ops.sum(new)), np.ones(1000, np.float32))
    state = graph.ops[0].inputs[0].id, graph.ops[0].out.id
    seconds = {"a": np.array([0, 1.0]), "b": np.array([9, 0.0])}
    for bandwidth, expected in ((np.inf, ("a", "b")), (1000, ("a", "a"))):
        links = dict.fromkeys("ab", Link(0, bandwidth))
        assert cheapest(Workload(graph, {}), seconds, links, state, 0) == expected
