import gc
import logging
import tracemalloc

import numpy as np
import pytest


def pytest_generate_tests(metafunc):
    if "gpu" in metafunc.fixturenames:
        from tests.gpus import DEVICES

        metafunc.parametrize("gpu", DEVICES, indirect=True)


@pytest.fixture
def gpu(request, monkeypatch):
    """A `tests.gpus.Gpu`: the CPU as a mock of one, and then a real one."""
    from tests.gpus import Gpu

    return Gpu(request.param, monkeypatch)


@pytest.fixture
def no_fallback(caplog):
    """Fails a test in which a runner warns that it runs a graph in a slower way."""
    yield
    ours = [one for one in caplog.get_records("call") if one.name.startswith(("runners", "opstream"))]
    assert not [one.getMessage() for one in ours if one.levelno > logging.INFO]


@pytest.fixture
def allocated():
    """Gives the MiB that NumPy holds. Cycles are not collected, since freeing must not wait for that."""
    gc.collect()
    gc.disable()
    tracemalloc.start()
    arrays = [tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)]
    yield lambda: sum(trace.size for trace in tracemalloc.take_snapshot().filter_traces(arrays).traces) / 2**20
    tracemalloc.stop()
    gc.enable()
