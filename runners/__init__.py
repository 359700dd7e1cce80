"""What executes ops."""

from typing import Any

from runners import specs
from runners.errors import ExecutionError, RemoteError
from runners.numpy import NumpyRunner
from runners.remote.runner import RemoteRunner
from runners.routing.explanation import Explanation, Placement
from runners.routing.runner import RoutingRunner
from runners.runner import Runner

__all__ = [
    "ExecutionError",
    "Explanation",
    "NumpyRunner",
    "Placement",
    "RemoteError",
    "RemoteRunner",
    "RoutingRunner",
    "Runner",
]


def __getattr__(name: str) -> Any:
    """Gives the runners that need an extra, such as ``TorchRunner``, without importing it for those who do not ask."""
    for spec, class_name in specs.BUILT_IN.items():
        if name == class_name:
            return specs.built_in(spec)
    raise AttributeError(f"module 'runners' has no attribute {name!r}")
