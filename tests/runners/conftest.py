import logging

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
