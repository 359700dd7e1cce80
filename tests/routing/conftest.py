import pytest

from runners import NumpyRunner


class Spy(NumpyRunner):
    """NumPy under another name, which notes what is uploaded to it and what it prepares, and declines some ops."""

    def __init__(self, name="spy", without=()):
        self._name, self._without = name, without
        self.uploads, self.graphs = [], []

    @property
    def name(self):
        return self._name

    def declines(self, op):
        return f"no {op.name} here" if op.name in self._without else super().declines(op)

    def upload(self, array):
        self.uploads.append(array)
        return array

    def prepare(self, graph, constants):
        self.graphs.append([op.name for op in graph.ops])
        return super().prepare(graph, constants)


@pytest.fixture
def spy():
    """A class of the test's own, so that it may add kernels."""
    return type("Spy", (Spy,), {})
