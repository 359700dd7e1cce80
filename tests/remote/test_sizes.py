"""Graphs with named sizes on a server, which only ever sees numbers."""

import pytest

from ir.template import SizedGraph
from router import Client
from router.graph_cache import MAX_SIZES
from runners import NumpyRunner
from runners.errors import RefusedError
from tests.servers import serving
from tests.sized_layers import SizedLayers

FLOOD = [*range(1, MAX_SIZES + 8), 1, 2]


@pytest.mark.parametrize("routes", [False, True])
def test_the_weights_are_sent_once_for_all_sizes(server, proxy_to, routes):
    """With routes, what is sent is folded here: the doubled weight and the transposed one."""
    proxy, layers = proxy_to(server), SizedLayers(512)
    with Client("numpy", {"linear": proxy.address}) if routes else Client(proxy.address) as client:
        for rows in FLOOD:
            layers.check(client, rows)
        weights = len(proxy.up) - (1 + routes) * sum(layers.input(rows).nbytes for rows in FLOOD)
        assert weights / layers.weight.nbytes == pytest.approx(1 + routes, abs=0.1)
        del layers
        client.sync()
        assert client.stats().stored_bytes == 0


def test_a_flood_fits_a_small_limit_and_a_size_that_does_not_harms_no_other(serve, proxy_to):
    proxy, layers = proxy_to(serve("--max-memory", "24M")), SizedLayers(1024)
    with Client(proxy.address) as client:
        for rows in FLOOD:
            layers.check(client, rows)
        with pytest.raises(RefusedError, match="--max-memory"):
            layers.check(client, 1500)
        sent = len(proxy.up)
        layers.check(client, 3)
        assert len(proxy.up) - sent < layers.weight.nbytes / 10


@pytest.mark.parametrize("is_old", [False, True])
def test_only_a_server_that_knows_of_sizes_is_told_that_a_graph_is_one(is_old):
    graphs = []

    class Watched(NumpyRunner):
        def prepare(self, graph, constants):
            graphs.append(graph)
            return super().prepare(graph, constants)

    with serving(Watched()) as server, Client(str(server.address)) as client:
        if is_old:
            del client._recorder.session._link.welcome["can_define_size"]
        SizedLayers(8).check(client, 3)
    assert [(isinstance(graph, SizedGraph), graph.dims) for graph in graphs] == [(not is_old, {})]
