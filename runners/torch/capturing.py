"""Captures kernels in a CUDA graph."""

import functools
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from runners.forks import after_fork

T = TypeVar("T")


class _Exclusive:
    """One capture or compilation at a time. A compilation waits for the whole device, which would break a capture.

    Attributes:
        was_cut_short: This process was forked from one that was in the middle of either.
    """

    def __init__(self) -> None:
        self.lock, self.was_cut_short = threading.Lock(), False
        after_fork(self, _Exclusive._forked)

    def _forked(self) -> None:
        self.was_cut_short |= self.lock.locked()
        self.lock = threading.Lock()


EXCLUSIVE = _Exclusive()


def capture(work: Callable[[], T], device: torch.device) -> tuple[Callable[[], None], T]:
    """A function that launches the kernels of ``work``, and the tensors that it then fills. Nothing runs yet.

    This thread must have done the work before, since libraries cannot set themselves up during a capture.
    """
    keeper = _workspace_graph(device, _lasting_graph(device).pool())
    graph, results = _graph_of(work, device, None)
    del keeper  # Only now, since PyTorch may drop a stream's workspaces with a graph that was captured on it.
    return graph.replay, results


def _workspace_graph(device: torch.device, pool: Any) -> torch.cuda.CUDAGraph:
    """Has cuBLAS make its workspaces for this thread's captures in ``pool``, unless it has them.

    Graphs keep using a workspace after PyTorch has dropped it, as ``torch.compile`` has it do. So it must lie in a pool
    that is never released, and that holds nothing else of value. This graph is never launched.
    """
    x = torch.zeros((16, 16), dtype=torch.float16, device=device)

    def products() -> None:
        torch.addmm(x[0], x, x @ x)

    products()
    return _graph_of(products, device, pool)[0]


@functools.cache
def _lasting_graph(device: torch.device) -> torch.cuda.CUDAGraph:
    return _workspace_graph(device, None)


@functools.cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    """One for all captures, since each stream has workspaces of its own."""
    return torch.cuda.Stream(device)  # type: ignore[no-untyped-call]


def _graph_of(work: Callable[[], T], device: torch.device, pool: Any) -> tuple[torch.cuda.CUDAGraph, T]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(_capture_stream(device)):
        graph.capture_begin(pool, capture_error_mode="thread_local")
        try:
            return graph, work()
        finally:
            graph.capture_end()
