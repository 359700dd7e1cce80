import pytest
import torch

from tests.remote.proxy import Proxy


@pytest.fixture(autouse=True)
def fresh_compiler():
    yield
    torch.compiler.reset()


@pytest.fixture
def link(server):
    """A proxy before a server, which notes the bytes that go up and down."""
    proxy = Proxy(server.port)
    yield proxy
    proxy.close()
