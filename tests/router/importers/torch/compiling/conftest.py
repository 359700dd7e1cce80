import pytest
import torch


@pytest.fixture(autouse=True)
def fresh_compiler():
    yield
    torch.compiler.reset()
