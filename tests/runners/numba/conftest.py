import pytest

from tests.compiled import Eager


@pytest.fixture
def runner():
    return Eager()
