import contextlib

import pytest

from tests.remote.proxy import Proxy
from tests.servers import SLOW_ERF, ServerProcess


@pytest.fixture(autouse=True)
def no_credentials(monkeypatch):
    monkeypatch.delenv("OPSTREAM_TOKEN", raising=False)
    monkeypatch.delenv("OPSTREAM_CA", raising=False)


@pytest.fixture
def remote(server):
    with server.client() as client:
        yield client


@pytest.fixture(scope="session")
def slow_server(tmp_path_factory):
    """Its erf(x) sleeps for x seconds and gives x back."""
    with ServerProcess(tmp_path_factory.mktemp("server"), prelude=SLOW_ERF) as server:
        yield server


@pytest.fixture
def proxy_to():
    with contextlib.ExitStack() as stack:
        yield lambda server, cuts=(): stack.enter_context(contextlib.closing(Proxy(server.port, cuts)))
