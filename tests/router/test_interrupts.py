"""Ctrl-C, at every point at which Python can deliver it, loses no work and doubles none."""

import itertools
import signal
import sys
from inspect import CO_GENERATOR

import numpy as np
import pytest

import router
from router import Client


def interrupted(work, point):
    """Does ``work``, with a SIGINT at that one of its calls and returns. Says whether it had so many."""
    events = itertools.count()

    def watch(frame, event, argument):
        # A generator is called to be closed too, and Python drops what is raised then.
        if event in ("call", "c_return") and not frame.f_code.co_flags & CO_GENERATOR and next(events) == point:
            signal.raise_signal(signal.SIGINT)

    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    try:
        sys.setprofile(watch)
        work()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    return next(events) > point


@pytest.fixture(params=["local", "remote", "routed"])
def client(request, server):
    runner, routes = {"local": ("numpy", None), "remote": (server.address, None)}.get(
        request.param, (server.address, {"conv*": "numpy"})
    )
    with Client(runner, routes) as client:
        yield client


@pytest.mark.parametrize("call", ["flush", "sync"])
def test_handing_a_batch_over(client, call):
    total = client.tensor(0)
    for point in itertools.count():
        total = total + client.tensor(2)
        more = interrupted(getattr(client, call), point)
        assert total.item() == 2 * (point + 1)
        if not more:
            break
    assert point > 20


@pytest.mark.filterwarnings("ignore:Exception ignored in.*__del__")  # Python drops one that strikes in a finalizer.
def test_the_first_replay_of_a_graph(client):
    x = np.arange(3)
    for point in itertools.count():
        graph = router.capture(lambda x: -x, x)
        more = interrupted(lambda graph=graph: client.run(graph, x), point)
        assert client.run(graph, x).numpy().tolist() == [0, -1, -2]
        if not more:
            break
    assert point > 20
