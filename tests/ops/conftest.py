"""A test that takes `name` runs once for each op."""

import pytest

import runners
from runners.testing.table import ROWS
from tests.table import cases_of, is_small


def pytest_generate_tests(metafunc):
    given = any("name" in mark.args[0] for mark in metafunc.definition.iter_markers("parametrize"))
    if "name" in metafunc.fixturenames and not given:
        metafunc.parametrize("name", ROWS)


@pytest.fixture
def cases(name):
    """The op's cases, but for the sums of a million terms."""
    return list(filter(is_small, cases_of(name)))


@pytest.fixture
def runner():
    return runners.NumpyRunner()


@pytest.fixture(params=["numpy", "numba"])
def cpu_runner(request):
    """Each runner whose kernels are our own."""
    from tests.compiled import Eager

    return Eager() if request.param == "numba" else runners.NumpyRunner()


@pytest.fixture(scope="module", autouse=True)
def _one_torch_thread():
    """The references are tiny, and PyTorch's threads would only spin."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
