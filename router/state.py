"""Replays a graph with state, which stays on the runner from call to call."""

import threading
from typing import Any

from ir import Graph
from ir.errors import check_type
from ir.graph import check_graph
from ir.state import with_explicit_state
from router.arguments import bind_inputs
from router.client import Client, recorder_for
from router.errors import CaptureError
from router.graph_cache import once_per_graph
from router.tensor import Tensor, active_capture, recorder_of

_pure = once_per_graph(with_explicit_state)  # So that a client prepares it once for all the functions of a graph.


def stateful(graph: Graph, client: Client | None = None) -> "Stateful":
    """A function that replays ``graph``, each call on the state that the last one left.

    Args:
        client: Where the state lives. By default, where the graph's constants are, or else on a shared NumPy client.
    """
    check_graph("stateful", graph)
    check_type(client, Client | None, "client is a Client, such as Client('numba')")
    return Stateful(graph, client)


class Stateful:
    """A graph with one copy of its state. It takes the arguments of ``client.run``, and is as lazy.

    A call that is refused leaves the state as it was. If an op fails on the runner, so does each value that depends
    on it, in this call and in later ones, until ``reset``.
    """

    def __init__(self, graph: Graph, client: Client | None) -> None:
        self._graph, self._pure = graph, _pure(graph) if graph.state else graph
        self._recorder = recorder_of(client) if client else recorder_for((), graph)
        self._client = self._recorder.client()  # A recorder does not keep its client alive.
        self._lock = threading.Lock()
        self._state: dict[str, Tensor] = {}
        self.reset()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        _refuse_capture()
        inputs = bind_inputs(self._graph, args, kwargs)
        with self._lock:
            outputs = iter(self._recorder.call(self._pure, [*inputs, *self._state.values()]))
            result = self._graph.result.build(outputs)
            self._state = dict(zip(self._state, outputs, strict=True))
        return result

    def __repr__(self) -> str:
        return f"<Stateful {self._graph!r} on {self._client!r}>"

    @property
    def state(self) -> dict[str, Tensor]:
        """The current values by name. Later calls do not change these tensors."""
        return dict(self._state)

    def reset(self) -> None:
        """Goes back to the start values."""
        _refuse_capture()
        self._recorder.check_open()
        with self._lock:
            self._state = {
                name: self._recorder.from_constant(name, self._graph.constants[name]) for name in self._graph.state
            }


def _refuse_capture() -> None:
    if active_capture.recorder:
        raise CaptureError(
            "a stateful function cannot be used inside capture, jit or grad, since a replay would not change its "
            "state; call it outside, and pass its result in"
        )
