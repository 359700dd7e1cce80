"""The base of all runners, which joins a table of kernels, a graph compiler and sessions."""

from collections.abc import Collection

from ir import Graph
from runners.compiler import GraphCompiler
from runners.interpreter import Values
from runners.local import LocalSession
from runners.plan import Plan
from runners.session import Session
from runners.table import KernelTable


class Runner(KernelTable):
    """Executes ops with a table of kernels. Tensors belong to its sessions, so clients can share one runner.

    A subclass adds kernels with ``kernel``, and inherits the rest. If its arrays are not NumPy's, it overrides
    ``upload``, ``download`` and ``checked``. If a kernel cannot give the right result for some options or dtypes, it
    overrides ``declines``. An op that it declines is decomposed into ops that it takes, where there is a way.

    Attributes:
        graph_passes: The names of the passes that ``optimize_graph`` runs, in the order of ``ir.passes.pipeline``.
        in_process: Whether its values take this process's memory, so that a loaded graph's limit applies.
        device_memory: The bytes of its device, if that has memory of its own. They are a loaded graph's default limit.
    """

    graph_passes: Collection[str] = ("eliminate_dead_ops", "lower", "fold_constants")
    in_process = True
    device_memory: int | None = None

    def without_fallback(self) -> "Runner":
        """This runner, but raising for what it would itself hand to another."""
        return self

    def optimize_graph(self, graph: Graph, constants: Values) -> Graph:
        """``graph`` after this runner's passes. ``constants`` is changed to hold the values of its first inputs."""
        return self._graph_compiler().optimized(graph, constants, self.graph_passes)

    def prepare(self, graph: Graph, constants: Values) -> Plan:
        """Makes ``graph`` ready to replay, given the values of some of its inputs in a dict that the plan may keep."""
        return self._graph_compiler().plan(self.optimize_graph(graph, constants), constants)

    def open(self) -> Session:
        """A place for one client's tensors."""
        return LocalSession(self, self.prepare)

    def _graph_compiler(self) -> GraphCompiler:
        return GraphCompiler(self)
