import os
import time

import numpy as np
import pytest

import ir
import runners
from tests.clusters import Cluster, eventually


@pytest.fixture(scope="session")
def shared_cluster():
    with Cluster(2) as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    """Two workers. A test must leave nothing on them."""
    shared_cluster.recover()
    yield shared_cluster
    shared_cluster.recover()
    eventually(shared_cluster.is_empty)


@pytest.fixture
def watched(tmp_path):
    """A runner that tells which processes prepare a graph. Its `exp` gives its process's id after x[0] seconds."""
    log = tmp_path / "prepared"

    class WatchedRunner(runners.NumpyRunner):
        def prepare(self, graph, constants):
            with log.open("a") as file:
                print(os.getpid(), file=file)
            return super().prepare(graph, constants)

        def preparers(self):
            return sorted(map(int, log.read_text().split()))

    @WatchedRunner.kernel(ir.ExpOpIr)
    def exp(op, x):
        time.sleep(x[0])
        return np.full_like(x, os.getpid())

    return WatchedRunner()
